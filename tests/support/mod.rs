//! Throwaway servers, a relay and TPC-H data, for the tests and the benchmark harness.

#![allow(dead_code, reason = "the tests and the harness each use a part")]

pub mod mariadb;
pub mod postgres;
pub mod process;
pub mod relay;
pub mod tpch;
