//! The agent, the back ends that it feeds, and the web server.
//!
//! The [`agent`] cuts a session into windows and writes each to its local store. The [`sinks`] read
//! them from there at their own pace, so the store is also the queue that outlasts an outage or a
//! restart. A [`clickhouse`] database is both a sink and a source that commands can query.

pub mod agent;
mod archiver;
mod budget;
mod calendar;
pub mod clickhouse;
pub mod http;
mod kubelet;
pub mod labelling;
mod metrics;
mod monitor;
pub mod sinks;
mod thinner;
pub mod web;
mod windows;
