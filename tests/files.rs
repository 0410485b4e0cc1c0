//! Files as people save them.

use crate::lab::Client;

struct Folder(tempfile::TempDir, Client);

impl Folder {
    fn with(name: &str, contents: impl AsRef<[u8]>) -> Self {
        let folder = Self(tempfile::tempdir().unwrap(), Client::new(""));
        std::fs::write(folder.0.path().join(name), contents).unwrap();
        folder
    }

    /// `@` stands for the folder.
    fn sql(&self, sql: &str) -> String {
        sql.replace('@', self.0.path().to_str().unwrap())
    }

    fn run(&self, sql: &str) -> String {
        self.1.run(&self.sql(sql))
    }
}

#[test]
fn every_spelling_of_a_csv_file_reads_the_same() {
    let clean = "id,amount,day,zip\n1,1234.50,2024-01-31,01234\n2,-0.25,2024-02-01,90210\n";
    let utf16 = |text: &str| {
        [0xff, 0xfe].into_iter().chain(text.encode_utf16().flat_map(u16::to_le_bytes)).collect::<Vec<u8>>()
    };
    for saved in [
        clean.into(),
        clean.replace('\n', "\r").into(),
        clean.replace(',', ", ").into(),
        "id;amount;day;zip;\n1;1\u{a0}234,50;31 Jan 2024;01234;\n2;(0,25);01-Feb-2024;90210;\n".into(),
        utf16(&clean.replace(',', "\t").replace('\n', "\r\n")),
        "\u{feff}My list;;;\r\n;;;\r\nID;Amount;Day;Zip\r\n1;1.234,50;31.01.2024;01234\r\n\r\n2;-0,25;01.02.2024;90210"
            .into(),
        "Report\n\n id , amount,day,zip\n\"1\",\"1,234.50\",1/31/2024,\"01234\"\n 2 ,-0.25,2/1/2024,90210\n,,,\n"
            .into(),
    ] {
        let rows = Folder::with("a.csv", &saved).run("SELECT id + 0, amount, day + 0, zip FROM '@/a.csv'");
        assert_eq!(rows, "1|1234.50|2024-01-31|01234; 2|-0.25|2024-02-01|90210", "{}", String::from_utf8_lossy(&saved));
    }
    assert_eq!(Folder::with("ids.csv", "17\n18\n").run("SELECT sum(column1) FROM '@/ids.csv'"), "35");
}

#[test]
fn what_only_looks_like_a_delimiter_a_title_or_a_number_is_none() {
    for (contents, rows) in [
        ("Name;Betrag, EUR\nAnn;1,50\nBob;2,75\n", "Ann|1.50; Bob|2.75"),
        ("1;1,50\n2;2,75\n", "1|1.50; 2|2.75"),
        ("name\tcity, state\nAnn\tParis, TX\n", "Ann|Paris, TX"),
        ("id,\"a;b\"\n1,\"x;y\"\n", "1|x;y"),
        ("id,name\n1,Ann,\n2,Bob,\n", "1|Ann; 2|Bob"),
        ("price\n1,50\n2,75\n", "1.50; 2.75"),
        ("Report, Q3\n\na,b,c\n1,2,3\n", "1|2|3"),
        ("Report, Q3\na;b\n1;2\n", "1|2"),
        ("Report\nid,name\n1,Ann\n", "1|Ann"),
        ("Our people\nname,city,land\nAnn,Rome,IT\n", "Ann|Rome|IT"),
        ("sep=;\nname;city\nAnn;Rome\n", "Ann|Rome"),
        ("# Source: us\n# Made: today\ncode\nA\n", "A"),
        ("Person,,Money,\nid,name,net,gross\n1,Ann,2,3\n", "1|Ann|2|3"),
        ("My list\n\nid\n1\n2\n", "1; 2"),
        ("name\n\nAnn\nBob\n", "Ann; Bob"),
        ("ip,n\n192.168.100.200,1.500\n", "192.168.100.200|1.500"),
        ("at,n\n1/13/2024 1:05:00 PM,1\n1/2/2024 12:30 am,2\n", "2024-01-13 13:05:00|1; 2024-01-02 00:30:00|2"),
    ] {
        assert_eq!(Folder::with("a.csv", contents).run("FROM '@/a.csv'"), rows, "{contents}");
    }
    let folder = Folder::with("unused", "");
    for values in ["a;b", "a|b|c", "a\tb"] {
        let copied = format!("COPY (SELECT '{values}' AS \"our tags\" FROM generate_series(1, 2)) TO '@/o.csv'");
        assert_eq!(folder.run(&format!("{copied}; FROM '@/o.csv'")), format!("{values}; {values}"));
    }
    folder.1.fails(&folder.sql("COPY (SELECT INTERVAL '1 day' AS i) TO '@/o.parquet'"), &["\"i\"", "cast it to text"]);
}

#[test]
fn an_unclear_file_names_the_line_and_the_option() {
    for (contents, parts, option, rows) in [
        (&b"n,day\n1,\n2,01/02/2024\n"[..], ["line 3", "date_order"], "date_order => 'dmy'", "1|NULL; 2|2024-02-01"),
        (b"n;amount\n1;1.250\n", ["line 2", "decimal"], "decimal => ','", "1|1250"),
        (
            b"n,name\n1,a\n2,caf\xe9\n",
            ["line 3", "encoding"],
            "encoding => 'windows-1252', types => 'N text'",
            "1|a; 2|café",
        ),
        (b"name\nSmith, John\nDoe, Jane\n", ["line 1", "skip"], "skip => 0", "Smith, John; Doe, Jane"),
        (b"name,\nAnn,a\nBob,b\n", ["line 1", "skip"], "skip => 0", "Ann|a; Bob|b"),
        (b"People\nname,city\nAnn,Rome\n", ["line 1", "skip"], "skip => 1", "Ann|Rome"),
        (b"1,a;b\n2,c;d\n", ["line 1", "delimiter"], "delimiter => ','", "1|a;b; 2|c;d"),
        (b"id,name,note\n1,Ann\n2,Bob\n", ["line 2", "2 cells"], "skip => 1, header => false", "1|Ann; 2|Bob"),
        (b"id,amount\n1,2,50\n2,3,75\n", ["line 2", "3 cells"], "skip => 1", "1|2|50; 2|3|75"),
        (b"n,name\n1,a\n2,b\n3,c,d\n", ["line 4", "3 cells"], "delimiter => '|', skip => 3, header => false", "3,c,d"),
    ] {
        let folder = Folder::with("a.csv", contents);
        folder.1.fails(&folder.sql("SELECT * FROM '@/a.csv'"), &["a.csv", parts[0], parts[1]]);
        assert_eq!(folder.run(&format!("SELECT * FROM read_csv('@/a.csv', {option})")), rows);
    }
    let folder = Folder::with("list.csv", "a,b\n1,\"open\n2,3\n");
    folder.1.fails(&folder.sql("SELECT * FROM '@/list.csv'"), &["line 2", "never closed"]);
    folder.1.fails(&folder.sql("SELECT * FROM '@/lst.csv'"), &["lst.csv", "did you mean \"list.csv\""]);
}

#[test]
fn exports_read_back_the_same() {
    let folder = Folder::with("unused", "");
    folder.run("CREATE TABLE t AS SELECT n, CASE n % 4 WHEN 0 THEN '' WHEN 1 THEN 'a \"b\",\n5\" c' WHEN 2 THEN '007' END AS s FROM generate_series(1, 120000) g(n)");
    for name in ["o.csv", "o.tsv.gz", "o.parquet", "o.json", "o.jsonl", "o.arrow"] {
        let same = format!(
            "COPY t TO '@/{name}'; SELECT count(*) FROM '@/{name}' o JOIN t ON o.n = t.n AND o.s IS NOT DISTINCT FROM t.s"
        );
        assert_eq!(folder.run(&same), "120000", "{name}");
    }
    assert_eq!(folder.run("COPY (SELECT 0 AS n, 'x' AS s) TO '@/p.csv'; SELECT count(*) FROM '@/*.csv'"), "120001");
}

#[test]
fn a_parquet_files_bounds_change_no_answer() {
    let files = Folder::with("in.csv", "k,f\nx9,1\nx10,NaN\nx100,1\n");
    files.run("COPY (SELECT substr(k, 2) AS k, CAST(f AS double) AS f FROM '@/in.csv') TO '@/o.parquet'");
    assert_eq!(files.run("SELECT f FROM '@/o.parquet'"), "1.0; NaN; 1.0");
    assert_eq!(files.run("SELECT k FROM '@/o.parquet' WHERE f > 5"), "10");
    assert_eq!(files.run("SELECT max(f), max(k::int), min(k::int) FROM '@/o.parquet'"), "NaN|100|9");
}

/// Whatever the bytes, the result is rows or an error that names the file.
#[test]
fn no_file_panics() {
    let pieces = [
        ",",
        ";",
        "\t",
        "\n",
        "\r",
        "\"",
        " ",
        "1",
        "-",
        ".",
        "é",
        "a",
        "2024-01-02",
        "1/2/2024",
        "e",
        "(",
        ")",
        ":",
        "{",
        "}",
        "[",
        "]",
        "\0",
    ];
    let (mut random, mut read) = (fastrand::Rng::with_seed(5), 0);
    let folder = Folder::with("unused", "");
    for round in 0..1500 {
        let name = ["f.csv", "f.csv", "f.json"][round % 3];
        let text: String = (0..random.usize(..14)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        std::fs::write(folder.0.path().join(name), &text).unwrap();
        match folder.1.cells(&folder.sql(&format!("SELECT * FROM '@/{name}'"))) {
            Ok(_) => read += 1,
            Err(error) => {
                assert!(error.to_string().contains(name) && !error.to_string().contains("panic"), "{text:?}: {error}")
            }
        }
    }
    assert!(read > 200, "{read}");
}

#[test]
fn json_is_cut_into_blocks_only_between_objects() {
    let row = |n: usize| {
        format!(
            "{{\"n\": {n}, \"s\": \"}}\\n{{\\\"\", \"o\":\n{{\"l\": [\n{{\"x\": {}}}\n]}}}}",
            if n == 70_000 { "0.5" } else { "1" }
        )
    };
    let (nested, flat) =
        ((1..=80_000).map(row).collect::<Vec<_>>(), (1..=80_000).map(|n| row(n).replace('\n', "")).collect::<Vec<_>>());
    for text in [
        flat.join("\r\n"),
        flat.join(""),
        nested.join("\n"),
        format!("[\n{}]", nested.join(",\n")),
        format!("{}\n[{}]", flat[0], flat[1..].join(",\n")),
    ] {
        let folder = Folder::with("a.json", &text);
        assert_eq!(
            folder.run(
                "SELECT sum(n), max(length(s)), sum(o['l'][1]['x']) FROM '@/a.json'; SELECT count(*) FROM '@/a.json'"
            ),
            "3200040000|4|79999.5; 80000"
        );
    }
    let folder = Folder::with("a.jsonl", &(flat.join("\n") + "\n{\"n\": }"));
    folder.1.fails(&folder.sql("FROM '@/a.jsonl'"), &["line 80001 column 7"]);
}

#[test]
fn json_types_fit_the_whole_file() {
    let folder = Folder::with(
        "a.json",
        "[\n {\"id\": 1, \"code\": 12345678901234567890123, \"note\": \"], \\\"\"},\n {\"id\": 2.5, \"late\": true}\n]",
    );
    assert_eq!(folder.run("SELECT * FROM '@/a.json'"), "1.0|12345678901234567890123|], \"|NULL; 2.5|NULL|NULL|true");
    let folder = Folder::with("a.jsonl", "{\"id\": 1}\n{\"id\": }\n");
    folder.1.fails(&folder.sql("SELECT * FROM '@/a.jsonl'"), &["a.jsonl", "line 2"]);
}

#[test]
fn no_json_number_is_changed() {
    let first = r#"{"a": 0.5, "f": 0.1, "o": {"l": [1.5], "code": 1.5}, "tiny": 1e-60, "s": ""}"#;
    let last = r#"{"a": -99999999999999.99, "f": 0.30000000000000004, "o": {"l": [0.33333333333333333333], "code": 12345678901234567890123},
        "tiny": 1.00000000000000001, "s": "1.00000000000000003"}"#;
    for padding in 0..16 {
        let folder = Folder::with("a.jsonl", format!("{first}\n{}{last}", " ".repeat(padding)));
        assert_eq!(
            folder.run("SELECT a, f + 1e0, o['l'][1], o['code'], tiny FROM '@/a.jsonl'"),
            "0.5|1.1|1.5|1.5|1e-60; -99999999999999.99|1.3|0.33333333333333333333|12345678901234567890123|1.00000000000000001"
        );
    }
}

#[test]
fn json_floats_stay_floats_however_they_were_printed() {
    let rows = [
        ("0.10000000000000001", "0E-8"),
        ("1.0000076293945312", "1.00000000000000000001e-5"),
        ("1.0000000000000001e-30", "2"),
    ];
    let folder = Folder::with("a.jsonl", rows.map(|(f, n)| format!("{{\"f\": {f}, \"n\": [{n}]}}\n")).concat());
    assert_eq!(folder.run("DESCRIBE '@/a.jsonl'"), "f|double precision; n|numeric[]");
    assert_eq!(folder.run("SELECT sum(n[1]) FROM '@/a.jsonl'"), "2.0000100000000000000000001");
}

#[test]
fn a_workbook_keeps_every_value() {
    let folder = Folder::with("unused", "");
    let rows = "SELECT * FROM (VALUES
        (1, 1234.50, '=1+1', '007', 12345678901234567, true, DATE '2024-02-29', TIMESTAMP '2024-01-01 23:59:59.123456', TIME '12:30:00', 1e-1 + 2e-1),
        (NULL, -0.25, ' a\n_x000D_' || chr(1), '12', 1, NULL, DATE '1900-03-01', TIMESTAMP '2024-01-01 00:00:00', NULL, 1e300)
        ) v(id, amount, note, code, long, flag, day, moment, clock, x)";
    assert_eq!(
        folder.run(&format!(
            "COPY ({rows}) TO '@/o.xlsx' (SHEET 'Orders'); FROM read_xlsx('@/o.xlsx', sheet => 'orders')"
        )),
        folder.run(rows)
    );
    let types = "id|bigint; amount|decimal(21, 2); note|text; code|text; long|text; flag|boolean; day|date";
    assert!(folder.run("DESCRIBE '@/o.xlsx'").starts_with(types));
    folder.1.fails(&folder.sql("FROM read_xlsx('@/o.xlsx', sheet => 'x')"), &["o.xlsx", "'Orders'"]);
    folder.1.fails(&folder.sql("COPY (SELECT repeat('a', 40000) AS s) TO '@/o.xlsx'"), &["row 2", "\"s\""]);
    folder
        .1
        .fails(&folder.sql("COPY (SELECT NULL FROM generate_series(1, 1048576)) TO '@/o.xlsx'"), &["1,048,576 rows"]);
    assert_eq!(
        (folder.run("SELECT count(*) FROM '@/o.xlsx'").as_str(), folder.0.path().read_dir().unwrap().count()),
        ("2", 2)
    );
}

#[test]
fn a_sheet_is_read_as_people_lay_it_out() -> Result<(), rust_xlsxwriter::XlsxError> {
    let (folder, mut book) = (Folder::with("bad.xlsx", "no zip"), rust_xlsxwriter::Workbook::new());
    book.add_worksheet().set_hidden(true).write(0, 0, "unseen")?;
    let sheet = book.add_worksheet().set_active(true);
    sheet.write(1, 1, "Customers, March")?.write_row(3, 1, ["ID", "Name", "Name"])?;
    sheet.write(4, 1, 1)?.write(4, 2, "a")?.write(6, 1, "n/a")?.write(6, 3, 2.5)?.write(1_000_000, 16_000, "far")?;
    book.save(folder.0.path().join("a.xlsx"))?;
    let rows = folder.run("SELECT id + 1, name, name_2, column4 FROM read_xlsx('@/a.xlsx', null => 'n/a')");
    assert_eq!(rows, "2|a|NULL|NULL; NULL|NULL|2.5|NULL; NULL|NULL|NULL|far");
    folder.1.fails(&folder.sql("FROM '@/bad.xlsx'"), &["bad.xlsx", "no workbook"]);
    Ok(())
}

/// The file was written with ReadStat, from these very values.
#[test]
fn a_sas_data_set_has_its_dates_as_dates() {
    let whole = include_bytes!("formats/visits.sas7bdat");
    let rows = Folder::with("a.sas7bdat", whole).run("FROM '@/a.sas7bdat'");
    assert_eq!(rows, "1.0|Zoë|2024-02-29|2024-02-29 12:30:00.5|25:00:00; 2.5||NULL|1959-12-31 23:59:59|NULL");
    let folder = Folder::with("a.sas7bdat", &whole[..whole.len() - 100]);
    folder.1.fails(&folder.sql("FROM '@/a.sas7bdat'"), &["a.sas7bdat"]);
}
