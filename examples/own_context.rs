//! Adds farjoin's sources and planner to a DataFusion context of your own.

use std::sync::Arc;

use farjoin::arrow::util::pretty::pretty_format_batches;
use farjoin::datafusion::prelude::SessionContext;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let session = Arc::new(farjoin::Database::in_memory()?.session());
    session.execute(&format!("ATTACH 'sqlite:{}/shop.db' AS shop (READ_WRITE)", folder.path().display())).await?;
    session
        .execute(
            "CREATE TABLE shop.orders AS SELECT n AS customer, n * 10 AS amount FROM generate_series(1, 50000) s(n)",
        )
        .await?;

    let context = SessionContext::new();
    context.sql("CREATE TABLE customers (id bigint) AS VALUES (2), (3)").await?.collect().await?;
    session.add_to(&context)?;

    let sql = "SELECT sum(amount) AS total FROM customers c JOIN shop.orders o ON o.customer = c.id";
    let rows = pretty_format_batches(&context.sql(sql).await?.collect().await?)?.to_string();
    let sent = session
        .remote_statements()
        .into_iter()
        .rfind(|sent| sent.purpose == farjoin::Purpose::Scan)
        .ok_or("nothing was sent")?;
    println!("{rows}\n{}", sent.sql);
    assert!(rows.contains(" 50 ") && sent.rows == 2);
    Ok(())
}

#[test]
fn it_runs() -> Result<(), Box<dyn std::error::Error>> {
    main()
}
