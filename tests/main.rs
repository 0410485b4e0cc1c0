//! The integration tests. They start their own servers, and fail if one cannot be started.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod command_line;
mod conformance;
mod connecting;
mod differential;
mod durability;
mod faults;
mod files;
mod fuzz;
mod lab;
mod local;
mod manual;
mod meaning;
mod odbc;
mod planning;
mod refresh;
mod server;
mod shell;
mod subscription;
mod support;
mod tables;
mod tpch;
mod types;
mod write_back;
