//! The three written forms of a report. A cell may hold anybody's text, and stays text in each.

use std::fmt::Write;

use super::{Report, Table};
use crate::stamps::word;

const TITLE: &str = "Carina audit report";
const MAX_PADDED_WIDTH: usize = 60;

pub fn text(report: &Report) -> String {
    let mut page = format!("{}\n{}\n", report.summary(), report.proofs.join("\n"));
    for Table { title, headings, rows } in report.tables() {
        let _ = writeln!(page, "\n{title}");
        let width = |column: usize| {
            rows.iter()
                .map(|row| row.cells[column].chars().count())
                .max()
                .unwrap_or(0)
                .min(MAX_PADDED_WIDTH)
        };
        let widths: Vec<_> = (0..headings.len()).map(width).collect();
        for row in &rows {
            let line: String = row
                .cells
                .iter()
                .zip(&widths)
                .map(|(cell, width)| format!("  {cell:width$}"))
                .collect();
            let _ = writeln!(page, "{}", line.trim_end());
        }
    }
    page
}

pub fn markdown(report: &Report) -> String {
    let mut page = format!("# {TITLE}\n\n{}\n\n", code_span(&report.summary()));
    page.extend(
        report.proofs.iter().map(|proof| format!("- {}\n", code_span(&proof.replace('\n', " ")))),
    );
    for Table { title, headings, rows } in report.tables() {
        let _ = writeln!(page, "\n## {title}");
        if !rows.is_empty() {
            let _ = writeln!(
                page,
                "\n| {} |\n|{}",
                headings.join(" | "),
                " --- |".repeat(headings.len())
            );
        }
        for row in rows {
            let cells: Vec<_> =
                row.cells.iter().map(|cell| code_span(cell).replace('|', "\\|")).collect();
            let _ = writeln!(page, "| {} |", cells.join(" | "));
        }
    }
    page
}

/// Nothing is a link, a mention or a tag inside a code span. Its fence is longer than any within.
fn code_span(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || c == ' ') {
        return text.to_owned();
    }
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    // A backslash before a bar would undo the bar's own escape, and end the cell.
    format!("{fence} {} {fence}", text.replace("\\|", "\\ |"))
}

pub fn html(report: &Report) -> String {
    let mut body = format!(
        "<p>{}</p>\n<ul class=\"{}\">",
        escape(&report.summary()),
        if report.intact { "intact" } else { "damaged" }
    );
    body.extend(report.proofs.iter().map(|proof| format!("<li>{}</li>", escape(proof))));
    body += "</ul>\n";
    for Table { title, headings, rows } in report.tables() {
        let _ = writeln!(body, "<h2>{title}</h2>");
        if rows.is_empty() {
            continue;
        }
        let _ = writeln!(
            body,
            "<table><thead><tr><th>{}</th></tr></thead><tbody>",
            headings.join("</th><th>")
        );
        for row in rows {
            let cells = row.cells.iter().zip(headings).map(|(cell, heading)| {
                format!("<td class=\"{}\">{}</td>", heading.to_lowercase(), escape(cell))
            });
            let _ = writeln!(
                body,
                "<tr class=\"{}\">{}</tr>",
                word(&row.state),
                cells.collect::<String>()
            );
        }
        body += "</tbody></table>\n";
    }
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{TITLE}</title>\n<style>\n{}</style>\n<h1>{TITLE}</h1>\n{body}</html>\n",
        include_str!("style.css")
    )
}

/// For text between tags. None of it is ever put into an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
