//! Takes the rows of a server that has left its cluster's tables back into them.
//!
//! An agent of the first release that reaches a replaced, empty server makes the tables of a single
//! server there. They have the names of the cluster's `Distributed` tables, so no other server sees
//! their rows. They are renamed, copied, and only then dropped. A row that is copied twice counts
//! once, so a repair that was cut short can be run again.

use anyhow::{Context, Result, bail};
use palpatine_profile::dates;

use super::cluster::Member;
use super::deployment::{Deployment, SINGLE_SERVERS_VIEW, all_tables};
use super::schema::{Kind, TABLES, Table, column_list};

/// What the name of a renamed table has after its old one, and before a number.
const SET_ASIDE: &str = "_stray_";

impl Deployment<'_> {
    /// Returns the addresses of the servers that it has repaired. All shards must have the cluster's tables.
    ///
    /// With Keeper it repairs all members, provided that each can be asked: what is dropped on all of them
    /// must have been copied from all of them. Otherwise it repairs only this server.
    pub fn repair(&self) -> Result<Vec<String>> {
        let Some(cluster) = &self.layout.cluster else { return Ok(Vec::new()) };
        let members = self.database.members(cluster)?;
        if !self.on_cluster.is_empty()
            && let Ok(strays) = self.strays_of_all(&members)
        {
            self.set_aside(&strays, &self.on_cluster)?;
            return self.take_in(members, &self.on_cluster);
        }
        let this = Member { address: self.database.server.to_string(), is_local: true };
        self.set_aside(&self.strays_of(&this)?, "")?;
        self.take_in(vec![this], "")
    }

    fn strays_of_all(&self, members: &[Member]) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for member in members {
            names.extend(self.strays_of(member)?);
        }
        Ok(names)
    }

    /// Copies the tables that have been set aside, drops them, and returns the addresses of the members
    /// that had any. `on_members` is the clause that takes a statement to exactly these `members`.
    fn take_in(&self, members: Vec<Member>, on_members: &str) -> Result<Vec<String>> {
        let mut repaired = Vec::new();
        let mut copied = Vec::new();
        for member in members {
            let mut strays = self.strays_of(&member)?;
            if strays.is_empty() {
                continue;
            }
            // What a row refers to is there before it, and a window comes after its samples.
            for table in &TABLES {
                let prefix = format!("{}{SET_ASIDE}", table.name);
                for stray in strays.iter().filter(|name| name.starts_with(&prefix)) {
                    self.copy(&member, stray, table)
                        .with_context(|| format!("can't copy {stray} of {}", member.address))?;
                }
            }
            copied.append(&mut strays);
            repaired.push(member.address);
        }
        copied.retain(|name| name.contains(SET_ASIDE));
        for name in copied {
            let table = self.database.qualified(&name);
            self.database.execute(&format!("DROP TABLE IF EXISTS {table}{on_members}"))?;
        }
        Ok(repaired)
    }

    /// Fails if a member still has tables of its own, and warns of one that can't be asked, unless
    /// as many servers as there are members were `repaired` through their own addresses.
    pub fn check_members(&self, repaired: usize) -> Result<()> {
        let Some(cluster) = &self.layout.cluster else { return Ok(()) };
        let members = self.database.members(cluster)?;
        for member in &members {
            let remedy = "give `migrate` the address of each server";
            match self.strays_of(member) {
                Ok(strays) if strays.is_empty() => {}
                Ok(_) => bail!(
                    "{} has tables of its own, whose rows the rest of the cluster doesn't see; {remedy}",
                    member.address
                ),
                Err(_) if repaired >= members.len() => {}
                Err(error) => {
                    log::debug!("{error:#}");
                    log::warn!(
                        "{} can't be asked whether it has tables of its own; if it was replaced, {remedy}",
                        member.address
                    );
                }
            }
        }
        Ok(())
    }

    /// The tables of a member that hold rows where the cluster's are `Distributed`, renamed or not.
    fn strays_of(&self, member: &Member) -> Result<Vec<String>> {
        let is_stray = |(name, engine): &(String, String)| {
            let (plain, number) = name.split_once(SET_ASIDE).unwrap_or((name, "0"));
            engine.ends_with("MergeTree")
                && number.parse::<u64>().is_ok()
                && all_tables().any(|table| table.name == plain)
        };
        let tables = self.database.tables_of(member)?;
        Ok(tables.into_iter().filter(is_stray).map(|(name, _)| name).collect())
    }

    /// Renames the tables with these names, and puts `Distributed` ones in their place. A sound member
    /// loses nothing by that, since its tables of these names hold no rows.
    fn set_aside(&self, names: &[String], on_members: &str) -> Result<()> {
        let database = self.database;
        let number = dates::now();
        let mut renames = Vec::new();
        for table in all_tables().filter(|table| names.iter().any(|name| name == table.name)) {
            let old = database.table(table);
            renames.push(format!("{old} TO {old}{SET_ASIDE}{number}"));
        }
        if renames.is_empty() {
            return Ok(());
        }
        let view = database.qualified(SINGLE_SERVERS_VIEW);
        database.execute(&format!("DROP TABLE IF EXISTS {view}{on_members}"))?;
        database.execute(&format!("RENAME TABLE {}{on_members}", renames.join(", ")))?;
        self.create_all()
    }

    /// Copies a day at a time, so that no statement runs into its time limit.
    fn copy(&self, member: &Member, stray: &str, table: &Table) -> Result<()> {
        let database = self.database;
        let source = member.table(&database.name, stray);
        let day = if matches!(table.kind, Kind::Dictionary) { "seen" } else { "time" };
        let day = format!("toUInt32(toDate({day}))");
        let days: Vec<u32> = database.select(&format!("SELECT DISTINCT {day} FROM {source}"))?;
        let columns = column_list(table.columns());
        for number in days {
            let statement = format!(
                "INSERT INTO {} ({columns}) SELECT {columns} FROM {source} WHERE {day} = {number}",
                database.table(table)
            );
            database.write(&statement, &[])?;
        }
        Ok(())
    }
}
