//! The CSV form of the reports.

use crate::table::text::escape;

/// Prints records so that no field can drive a terminal, or be taken for a formula by a spreadsheet. A
/// leading minus counts as a formula, which is safe since no number here is negative.
pub fn text(records: Vec<Vec<String>>) -> anyhow::Result<String> {
    let harmless = |field: &String| {
        let field = escape(field);
        let is_formula = |part: &str| {
            part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        };
        // Where the comma is the decimal mark, a spreadsheet starts a new cell at each semicolon.
        let parts =
            field.split(';').map(|part| if is_formula(part) { format!("'{part}") } else { part.to_owned() });
        parts.collect::<Vec<_>>().join(";")
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    records.iter().try_for_each(|record| writer.write_record(record.iter().map(harmless)))?;
    Ok(String::from_utf8(writer.into_inner()?)?.trim_end_matches('\n').to_owned())
}

/// Prints a number, or an empty field if it is not known.
pub fn field(number: Option<f64>) -> String {
    number.map(|number| ((number * 1e6).round() / 1e6).to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_holds_no_formula_and_no_escape_code() {
        let fields = ["=1+1", " @a", "-2", "\t=3", "a;=4", "x,\"y\"\n\x1b[2J", "a-b"].map(str::to_owned);
        let printed = text(vec![fields.into()]).unwrap();
        assert_eq!(printed, r#"'=1+1,' @a,'-2,\t=3,a;'=4,"x,""y""\n\u{1b}[2J",a-b"#);
    }
}
