//! The agent, the back ends that it feeds, and the web server.

pub mod agent;
mod budget;
mod calendar;
pub mod clickhouse;
pub mod http;
mod kubelet;
pub mod labelling;
mod monitor;
pub mod sinks;
pub mod web;
mod windows;
