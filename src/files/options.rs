//! The options of `read_csv()` and its kin.

use arrow::datatypes::DataType;
use encoding_rs::Encoding;
use farjoin_connector::Name;

use super::Format;
use super::csv::Reading;
use crate::settings::{bad_value, switch};
use crate::statement::Options;
use crate::{Error, Result};

#[derive(Debug, Default)]
pub(super) struct ReadOptions {
    pub delimiter: Option<u8>,
    pub header: Option<bool>,
    pub skip: Option<usize>,
    pub encoding: Option<&'static Encoding>,
    pub ruled_out: Vec<Reading>,
    pub null: Option<String>,
    pub sheet: Option<String>,
    types: Vec<(Name, DataType)>,
}

pub(super) fn delimiter(value: &str) -> Result<u8, &'static str> {
    match value.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(*byte),
        _ => Err("one character, such as ';'"),
    }
}

impl ReadOptions {
    pub fn new(format: Format, options: &Options) -> Result<Self> {
        let known: &[&str] = match format {
            Format::Csv | Format::Tsv => {
                &["delimiter", "delim", "sep", "header", "skip", "encoding", "types", "decimal", "date_order", "null"]
            }
            Format::Excel => &["sheet", "header", "skip", "types", "null"],
            _ => &[],
        };
        let mut given = Self { delimiter: (format == Format::Tsv).then_some(b'\t'), ..Self::default() };
        for (option, value) in options {
            let mut rival = |rivals: [(&str, Reading); 2]| {
                rivals.into_iter().find(|(name, _)| name == value).map(|(_, rival)| given.ruled_out.push(rival))
            };
            let outcome = match option.as_str() {
                other if !known.contains(&other) => return Err(Error::unknown("option for this format", other, known)),
                "header" => switch(value).map(|header| given.header = Some(header)),
                "skip" => value.parse::<u16>().map(|skip| given.skip = Some(skip.into())).or(Err("a whole number")),
                "encoding" => Encoding::for_label(value.as_bytes())
                    .map(|found| given.encoding = Some(found).filter(|e| *e != encoding_rs::UTF_8))
                    .ok_or("an encoding such as 'windows-1252'"),
                "decimal" => rival([(".", Reading::Comma), (",", Reading::Point)]).ok_or("'.' or ','"),
                "date_order" => {
                    rival([("dmy", Reading::MonthFirst), ("mdy", Reading::DayFirst)]).ok_or("'dmy' or 'mdy'")
                }
                "types" => Ok(crate::statement::column_types(value)?).map(|types| given.types = types),
                "null" => Ok(&mut given.null).map(|null| *null = Some(value.clone())),
                "sheet" => Ok(&mut given.sheet).map(|sheet| *sheet = Some(value.clone())),
                _ => delimiter(value).map(|delimiter| given.delimiter = Some(delimiter)),
            };
            outcome.map_err(|wanted| bad_value(option, value, wanted))?;
        }
        Ok(given)
    }

    /// The type that was given for each of these columns.
    pub fn declared_types(&self, names: &[String]) -> Result<Vec<Option<DataType>>> {
        let mut declared = vec![None; names.len()];
        for (name, data_type) in &self.types {
            let found = name.select(names.iter().enumerate(), |(_, name)| name);
            if found.is_empty() {
                return Err(Error::unknown("column", &name.text, names));
            }
            found.into_iter().for_each(|(position, _)| declared[position] = Some(data_type.clone()));
        }
        Ok(declared)
    }
}
