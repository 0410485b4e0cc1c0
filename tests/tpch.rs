//! The 22 queries give PostgreSQL's answers wherever their tables are.

use crate::lab::{Kind, Source};
use crate::support::postgres::psql;
use crate::support::tpch::{self, TABLES};

const SCALE: f64 = 0.02;

#[test]
fn all_local_all_remote_and_split_either_way() {
    let source = Source::new(Kind::Postgres, tpch::SCHEMA);
    TABLES.iter().for_each(|table| tpch::load(psql(&source.address()), table, SCALE));
    source.run(include_str!("../sql/tpch/indexes.sql"));
    let cells = |text: String| {
        text.lines()
            .map(|line| line.split('|').map(|cell| if cell.is_empty() { "NULL" } else { cell }.to_owned()).collect())
            .collect::<Vec<_>>()
    };
    let answers: Vec<_> = tpch::queries().map(|query| cells(source.run(query))).collect();
    assert!(answers.len() == 22 && answers.iter().all(|answer| !answer.is_empty()));
    for remote in [&TABLES[..0], &TABLES[..], &TABLES[..3], &TABLES[3..]] {
        let client = source.client("");
        for table in TABLES {
            if remote.contains(&table) {
                client.run(&format!("CREATE VIEW {table} AS SELECT * FROM src.{table}"));
            } else {
                crate::lab::RUNTIME
                    .block_on(client.session.register_batches(table, tpch::batches(table, SCALE)))
                    .unwrap();
            }
        }
        for ((number, query), answer) in (1..).zip(tpch::queries()).zip(&answers) {
            let rows =
                client.cells(query).unwrap_or_else(|error| panic!("query {number} with {remote:?} remote: {error}"));
            assert!(tpch::agree(&rows, answer), "query {number} with {remote:?} remote: {:?}", rows.first());
        }
    }
}
