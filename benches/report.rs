//! The results as a table, as JSON and as SVG charts.

use std::fmt::Write;
use std::path::Path;

use itertools::Itertools;

use crate::contestants::{FARJOIN, Outcome, PEER};
use crate::workloads::Workload;
use crate::{Options, Result};

const WIDTH: f64 = 760.0;
const COLOURS: [&str; 4] = ["#8c959f", "#0969da", "#bf8700", "#cf222e"];

fn time(seconds: Option<f64>) -> String {
    match seconds {
        None => "given up".to_owned(),
        Some(seconds) if seconds < 0.1 => format!("{:.1} ms", seconds * 1000.0),
        Some(seconds) => format!("{seconds:.2} s"),
    }
}

pub fn print(outcome: &Outcome) {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header([
        &outcome.case,
        "time",
        &format!("× {}", outcome.baseline),
        "DuckDB ÷ it",
        "rows fetched",
    ]);
    for timing in &outcome.timings {
        let ratio = |a: Option<f64>, b: Option<f64>| {
            a.zip(b).map(|(a, b)| format!("{:.*}", if a / b < 0.1 { 3 } else { 2 }, a / b)).unwrap_or_default()
        };
        let like = Some(timing.contestant.replace(FARJOIN, PEER)).filter(|name| name.starts_with(PEER));
        let peer = like.and_then(|name| outcome.seconds(&name)).or(outcome.seconds(PEER));
        let rows = timing.rows_fetched.map(|rows| rows.to_string()).unwrap_or_default();
        table.add_row([
            timing.contestant.clone(),
            time(timing.seconds),
            ratio(timing.seconds, outcome.seconds(outcome.baseline)),
            ratio(peer, timing.seconds),
            rows,
        ]);
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(comfy_table::CellAlignment::Right));
    println!("{}\n", table.trim_fmt());
}

/// Prints what holds of a workload as a whole, and draws its chart.
pub fn summarize(workload: Workload, outcomes: &[Outcome], folder: &Path) -> Result<()> {
    let name = format!("{workload:?}").to_lowercase();
    let pairs = outcomes.iter().filter_map(|outcome| outcome.seconds(FARJOIN).zip(outcome.seconds(PEER))).collect_vec();
    if workload == Workload::Tpch && !pairs.is_empty() {
        let mean = |of: fn(&(f64, f64)) -> f64| {
            (pairs.iter().map(|pair| of(pair).ln()).sum::<f64>() / pairs.len() as f64).exp()
        };
        let (ours, theirs, worst) =
            (mean(|pair| pair.0), mean(|pair| pair.1), pairs.iter().map(|(a, b)| b / a).fold(f64::INFINITY, f64::min));
        println!(
            "{name}: geometric mean {ours:.3} s against DuckDB's {theirs:.3} s: {:.2}×; the worst query {worst:.2}×\n",
            theirs / ours
        );
    }
    std::fs::create_dir_all(folder)?;
    let (body, height) = if workload == Workload::Sweep { lines(outcomes) } else { bars(outcomes) };
    let style = "font-family='sans-serif' font-size='13' fill='#1f2328'";
    let svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' {style}>\n<rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    );
    Ok(std::fs::write(folder.join(format!("{name}.svg")), svg)?)
}

fn label(svg: &mut String, x: f64, y: f64, attributes: &str, text: &str) {
    let _ = writeln!(svg, "<text x='{x:.0}' y='{y:.0}' {attributes}>{text}</text>");
}

fn bars(outcomes: &[Outcome]) -> (String, f64) {
    let (mut svg, mut y, left) = (String::new(), 0.0, 190.0);
    let longest =
        outcomes.iter().flat_map(|outcome| &outcome.timings).filter_map(|timing| timing.seconds).fold(0.0, f64::max);
    for outcome in outcomes {
        y += 30.0;
        label(&mut svg, 10.0, y, "font-weight='bold'", &outcome.case);
        for timing in &outcome.timings {
            y += 20.0;
            let length = timing.seconds.unwrap_or(0.0) / longest * (WIDTH - left - 80.0);
            let colour = COLOURS[usize::from(timing.contestant.starts_with(FARJOIN))];
            label(&mut svg, left - 8.0, y, "text-anchor='end'", &timing.contestant);
            let _ =
                writeln!(svg, "<rect x='{left}' y='{}' width='{length:.1}' height='15' fill='{colour}'/>", y - 12.0);
            label(&mut svg, left + length + 6.0, y, "", &time(timing.seconds));
        }
    }
    (svg, y + 16.0)
}

/// A panel for each series of cases named `series: number`, on logarithmic axes.
fn lines(outcomes: &[Outcome]) -> (String, f64) {
    let (mut svg, mut top) = (String::new(), 0.0);
    let numbered = outcomes.iter().filter_map(|outcome| Some((outcome.case.split_once(": ")?, outcome)));
    for (series, cases) in &numbered.chunk_by(|((series, _), _)| *series) {
        let cases =
            cases.filter_map(|((_, number), outcome)| Some((number.parse::<f64>().ok()?, outcome))).collect_vec();
        let x = |keys: f64| 70.0 + keys.log10() * 75.0;
        let y = |seconds: f64| top + 250.0 - (seconds.log10() + 3.0) * 48.0;
        label(&mut svg, 10.0, top + 22.0, "font-weight='bold'", &format!("{series}: time by number of keys"));
        for seconds in [0.001, 0.01, 0.1, 1.0, 10.0] {
            let _ = writeln!(svg, "<path d='M70 {:.0}H590' stroke='#d0d7de'/>", y(seconds));
            label(&mut svg, 62.0, y(seconds) + 4.0, "text-anchor='end'", &format!("{seconds} s"));
        }
        cases.iter().for_each(|(keys, _)| {
            label(&mut svg, x(*keys), top + 270.0, "text-anchor='middle' font-size='11'", &keys.to_string())
        });
        for ((n, timing), colour) in (0..).zip(cases.iter().take(1).flat_map(|(_, first)| &first.timings)).zip(COLOURS)
        {
            let points = cases
                .iter()
                .filter_map(|(keys, outcome)| {
                    Some(format!("{:.0},{:.0}", x(*keys), y(outcome.seconds(&timing.contestant)?)))
                })
                .join(" ");
            let width = if timing.contestant == FARJOIN { 4 } else { 2 };
            let _ = writeln!(svg, "<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='{width}'/>");
            label(&mut svg, 605.0, top + 70.0 + 20.0 * f64::from(n), &format!("fill='{colour}'"), &timing.contestant);
        }
        top += 290.0;
    }
    (svg, top)
}

pub fn write_json(outcomes: &[Outcome], options: &Options) -> Result<()> {
    let timings = outcomes.iter().flat_map(|outcome| {
        outcome.timings.iter().map(|t| serde_json::json!({"case": outcome.case, "contestant": t.contestant, "seconds": t.seconds, "rows_fetched": t.rows_fetched}))
    });
    let cores = std::thread::available_parallelism()?.get();
    let results = serde_json::json!({"scale": options.scale, "runs": options.runs, "cores": cores, "timings": timings.collect_vec()});
    std::fs::write(options.out.join("results.json"), serde_json::to_string_pretty(&results)?)?;
    eprintln!("Results and charts are in {}", options.out.display());
    Ok(())
}
