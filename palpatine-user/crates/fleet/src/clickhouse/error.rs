//! The errors that the server answers with.

use std::fmt;

/// The codes that call for an action of their own, under their names in ClickHouse.
mod code {
    pub const NO_SUCH_COLUMN_IN_TABLE: u32 = 16;
    pub const UNKNOWN_TABLE: u32 = 60;
    pub const UNKNOWN_DATABASE: u32 = 81;
    pub const READONLY: u32 = 164;
    pub const UNKNOWN_USER: u32 = 192;
    pub const WRONG_PASSWORD: u32 = 193;
    pub const REQUIRED_PASSWORD: u32 = 194;
    pub const IP_ADDRESS_NOT_ALLOWED: u32 = 195;
    pub const REPLICA_ALREADY_EXISTS: u32 = 253;
    pub const QUERY_IS_PROHIBITED: u32 = 392;
    pub const SETTING_CONSTRAINT_VIOLATION: u32 = 452;
    pub const ACCESS_DENIED: u32 = 497;
    pub const AUTHENTICATION_FAILED: u32 = 516;
}

/// What a [`ServerError`] means for the user.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ErrorKind {
    /// The database, a table or a column doesn't exist.
    MissingSchema,
    /// Keeper has a replica of the name that a new table would have.
    KnownReplica,
    Authentication,
    Permission,
    /// The answer has no error code, so something else listens at that port.
    NotClickHouse,
    Other,
}

impl ErrorKind {
    fn of(code: Option<u32>) -> Self {
        use code::*;
        match code {
            Some(NO_SUCH_COLUMN_IN_TABLE | UNKNOWN_TABLE | UNKNOWN_DATABASE) => Self::MissingSchema,
            Some(
                UNKNOWN_USER
                | WRONG_PASSWORD
                | REQUIRED_PASSWORD
                | IP_ADDRESS_NOT_ALLOWED
                | AUTHENTICATION_FAILED,
            ) => Self::Authentication,
            Some(READONLY | QUERY_IS_PROHIBITED | SETTING_CONSTRAINT_VIOLATION | ACCESS_DENIED) => {
                Self::Permission
            }
            Some(REPLICA_ALREADY_EXISTS) => Self::KnownReplica,
            None | Some(0) => Self::NotClickHouse,
            Some(_) => Self::Other,
        }
    }

    fn remedy(self) -> Option<&'static str> {
        match self {
            Self::MissingSchema => {
                Some("check the database's name, and run `palpatine migrate` on it")
            }
            Self::Authentication => Some("check the user and the password"),
            Self::Permission => Some("this user lacks the right to do that"),
            Self::NotClickHouse => Some("check that the port is ClickHouse's HTTP port"),
            Self::KnownReplica | Self::Other => None,
        }
    }
}

/// The server has refused a statement.
#[derive(Debug)]
pub struct ServerError {
    kind: ErrorKind,
    message: String,
}

impl ServerError {
    /// Reads the first line of an answer with an error status. Depending on the server's version,
    /// it has one of two forms. The code is taken from there since old servers send it in no
    /// header.
    ///
    /// ```text
    /// Code: 60, e.displayText() = DB::Exception: CAUSE, e.what() = DB::Exception
    /// Code: 60. DB::Exception: CAUSE
    /// ```
    pub fn parse(database: &dyn fmt::Display, status: u16, line: &str) -> Self {
        let code = line
            .strip_prefix("Code: ")
            .and_then(|rest| rest.split([',', '.']).next()?.parse().ok());
        let cause = line.split_once("DB::Exception: ").map_or(line, |(_, cause)| cause);
        let cause = cause.split_once(", e.what()").map_or(cause, |(cause, _)| cause);
        Self { kind: ErrorKind::of(code), message: format!("{database} answers {status}: {cause}") }
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.kind.remedy() {
            Some(remedy) => write!(out, "{}; {remedy}", self.message),
            None => out.write_str(&self.message),
        }
    }
}

impl std::error::Error for ServerError {}

/// Whether a statement failed because the database, a table or a column doesn't exist.
pub fn is_missing_schema(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ServerError>().is_some_and(|error| error.kind == ErrorKind::MissingSchema)
}

/// Whether a table couldn't be made because Keeper knows its replica already.
pub fn is_known_replica(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ServerError>().is_some_and(|error| error.kind == ErrorKind::KnownReplica)
}

/// Whether a statement failed because the user may not do that.
pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ServerError>().is_some_and(|error| error.kind == ErrorKind::Permission)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_their_kind_and_cause() {
        for (line, kind) in [
            (
                "Code: 60, e.displayText() = DB::Exception: why, e.what() = DB::Exception",
                ErrorKind::MissingSchema,
            ),
            ("Code: 516. DB::Exception: why", ErrorKind::Authentication),
            ("Code: 241. DB::Exception: why", ErrorKind::Other),
            ("why", ErrorKind::NotClickHouse),
        ] {
            let error = ServerError::parse(&"db", 500, line);
            assert_eq!(error.kind, kind);
            assert_eq!(error.message, "db answers 500: why");
        }
    }
}
