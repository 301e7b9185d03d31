//! The report: one page that needs nothing else.

use std::collections::BTreeSet;

use super::{Estimate, Point, Projection, Record, Summary, charts};

pub(super) fn page(summary: &Summary, records: &[Record]) -> String {
    let firsts: Vec<_> = summary
        .points
        .iter()
        .filter_map(|point| records.iter().find(|run| run.value == point.value))
        .collect();
    let params: String =
        summary.params.iter().map(|(name, value)| escape(&format!(" {name} = {value}."))).collect();
    let name = escape(&summary.scenario);
    let seeds = summary.points.first().map(|point| &point.seeds[..]).unwrap_or_default();
    let seeds: Vec<_> = seeds.iter().map(u64::to_string).collect();
    let simulated = summary.simulated.then_some(r#"<p class="notice">Simulated: a scripted model stood in for a real one, so every figure about models, tokens and costs is simulated.</p>"#);
    let notice = |skipped: &String| format!(r#"<p class="notice">Skipped {}.</p>"#, escape(skipped));
    let warning = |warning: &String| format!(r#"<p class="notice">Warning: {}.</p>"#, escape(warning));
    let skipped: String =
        summary.skipped.iter().map(notice).chain(summary.warnings.iter().map(warning)).collect();
    let fit = summary.fit.as_ref().map(|fit| {
        let projected = fit.projection.map(|Projection { at, value }| {
            format!(" Projected to {}, and not measured there, that is {}.", number(at), number(value))
        });
        format!(
            "<p>Each doubling adds {} to {} (R² {}).{}</p>",
            number(fit.slope),
            escape(&fit.figure),
            number(fit.r_squared),
            projected.unwrap_or_default()
        )
    });
    format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: a Keryx testnet</title><style>{}</style>
<main><h1>{name}</h1><p>{}</p>{}{skipped}{}
<h2>Charts</h2>{}<p>Those of events show the first run at each value.</p><div class="charts">{}{}</div>
<h2>Figures</h2><p>Seeds: {}. With several, a figure is the mean and its 95% confidence interval.{params}</p>{}</main></html>
"#,
        include_str!("report.css"),
        escape(&summary.description),
        simulated.unwrap_or_default(),
        expectations(summary),
        fit.unwrap_or_default(),
        charts::of_sweep(summary),
        charts::of_events(summary.param.as_deref(), &firsts),
        seeds.join(", "),
        figures(summary),
    )
}

pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// To four figures, or whole.
pub(super) fn number(value: f64) -> String {
    if value.abs() >= 1e6 {
        return format!("{}M", number(value / 1e6));
    }
    let places = if value == 0.0 { 0.0 } else { (3.0 - value.abs().log10().floor()).clamp(0.0, 8.0) };
    let text = format!("{value:.0$}", places as usize);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

fn expectations(summary: &Summary) -> String {
    let rows: String = (summary.expectations.iter())
        .map(|verdict| {
            let word = verdict.held.map_or("skipped", |held| if held { "held" } else { "failed" });
            let measured = verdict.measured.map_or_else(|| "not measured".into(), number);
            format!(
                r#"<tr><th>{}</th><td>{measured}</td><td class="{word}">{word}</td></tr>"#,
                escape(&verdict.expected)
            )
        })
        .collect();
    if rows.is_empty() {
        return rows;
    }
    format!(
        r#"<h2>Expectations</h2><div class="wide"><table><tr><th>Expected</th><td>Worst run, or ratio of means</td><td></td></tr>{rows}</table></div>"#
    )
}

fn figures(summary: &Summary) -> String {
    let cell = |estimate: Option<&Estimate>| {
        let margin = estimate
            .and_then(|estimate| estimate.margin)
            .map(|margin| format!(" <small>± {}</small>", number(margin)));
        format!(
            "<td>{}{}</td>",
            estimate.map(|estimate| number(estimate.mean)).unwrap_or_default(),
            margin.unwrap_or_default()
        )
    };
    let head: String =
        summary.points.iter().map(|point| format!("<td>{}</td>", escape(&point.value))).collect();
    let names: BTreeSet<_> = summary.points.iter().flat_map(|point| point.figures.keys()).collect();
    let row = |name: &String| {
        format!(
            "<tr><th>{}</th>{}</tr>",
            escape(name),
            summary.points.iter().map(|point| cell(point.figures.get(name))).collect::<String>()
        )
    };
    let param = escape(summary.param.as_deref().unwrap_or_default());
    let settings: BTreeSet<_> = summary.points.iter().flat_map(|point| point.setup.keys()).collect();
    let setting = |name: &String| {
        let cell =
            |point: &Point| format!("<td>{}</td>", escape(point.setup.get(name).map_or("", String::as_str)));
        format!("<tr><th>{}</th>{}</tr>", escape(name), summary.points.iter().map(cell).collect::<String>())
    };
    let rows = names.into_iter().map(row).chain(settings.into_iter().map(setting)).collect::<String>();
    format!(r#"<div class="wide"><table><tr><th>{param}</th>{head}</tr>{rows}</table></div>"#)
}
