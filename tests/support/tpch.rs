//! Data and queries derived from TPC-H, a benchmark of the Transaction Processing Performance Council.

use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};

use farjoin::arrow::array::RecordBatch;
use tpchgen::generators as rows;
use tpchgen_arrow as arrow;

pub const TABLES: [&str; 8] = ["lineitem", "orders", "partsupp", "part", "customer", "supplier", "nation", "region"];
pub const SCHEMA: &str = include_str!("../../sql/tpch/schema.sql");

pub fn queries() -> impl Iterator<Item = &'static str> {
    farjoin::Script::new(include_str!("../../sql/tpch/queries.sql"))
}

macro_rules! with_generator {
    ($table:expr, $scale:expr, $use:ident) => {
        match $table {
            "lineitem" => $use!(rows::LineItemGenerator::new($scale, 1, 1), arrow::LineItemArrow),
            "orders" => $use!(rows::OrderGenerator::new($scale, 1, 1), arrow::OrderArrow),
            "partsupp" => $use!(rows::PartSuppGenerator::new($scale, 1, 1), arrow::PartSuppArrow),
            "part" => $use!(rows::PartGenerator::new($scale, 1, 1), arrow::PartArrow),
            "customer" => $use!(rows::CustomerGenerator::new($scale, 1, 1), arrow::CustomerArrow),
            "supplier" => $use!(rows::SupplierGenerator::new($scale, 1, 1), arrow::SupplierArrow),
            "nation" => $use!(rows::NationGenerator::new($scale, 1, 1), arrow::NationArrow),
            _ => $use!(rows::RegionGenerator::new($scale, 1, 1), arrow::RegionArrow),
        }
    };
}

pub fn batches(table: &str, scale: f64) -> Vec<RecordBatch> {
    macro_rules! as_batches {
        ($generator:expr, $arrow:ty) => {
            <$arrow>::new($generator).map(|batch| batch.expect("the generator makes valid batches")).collect()
        };
    }
    with_generator!(table, scale, as_batches)
}

/// Fills a table that [`SCHEMA`] made.
pub fn load(mut psql: Command, table: &str, scale: f64) {
    macro_rules! as_lines {
        ($generator:expr, $arrow:ty) => {
            Box::new($generator.into_iter().map(|row| row.to_string()))
        };
    }
    let lines: Box<dyn Iterator<Item = String>> = with_generator!(table, scale, as_lines);
    let copy = format!("COPY {table} FROM STDIN (DELIMITER '|')");
    let mut psql = psql.args(["-c", &copy]).stdin(Stdio::piped()).spawn().expect("psql starts");
    let mut input = BufWriter::new(psql.stdin.take().expect("it is piped"));
    lines.for_each(|line| writeln!(input, "{}", line.trim_end_matches('|')).expect("psql reads its rows"));
    drop(input);
    assert!(psql.wait().is_ok_and(|status| status.success()), "cannot load {table}");
}

/// Whether two results are the same rows, in any order, with numbers equal to nine digits.
pub fn agree(a: &[Vec<String>], b: &[Vec<String>]) -> bool {
    let rounded = |rows: &[Vec<String>]| {
        let cell = |cell: &String| {
            cell.parse::<f64>().map_or(cell.trim().to_owned(), |number| format!("{:.8e}", number * (1.0 + 1e-12)))
        };
        let mut rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(cell).collect()).collect();
        rows.sort();
        rows
    };
    rounded(a) == rounded(b)
}
