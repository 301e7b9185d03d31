//! The table that is printed, and the plot of how near each ratio comes to its aim.

use std::{fmt::Write, fs, path::Path, sync::Mutex};

use serde::{Deserialize, Serialize};

use crate::error::Result;

const FOLDER: &str = "results/bench";

/// The rows of the running section that aim at a ratio.
static PLOTTED: Mutex<Vec<Bar>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
pub(crate) enum Aim<'a> {
    None,
    RatioOver(f64),
    RatioUnder(f64),
    Over(f64),
    Under(f64),
    /// Its wording, and whether it was met.
    Other(&'a str, bool),
}

#[derive(Serialize, Deserialize)]
struct Bar {
    name: String,
    ratio: f64,
    aim: f64,
    /// Above 1 if the aim is met.
    share: f64,
}

pub(crate) fn heading(title: &str, floor: &str) {
    println!(
        "\n{title}\n  against: {floor}\n  {:<56}{:>14}{:>14}{:>8}  aim",
        "", "Keryx", "against", "ratio"
    );
}

pub(crate) fn row(name: &str, (value, floor): (f64, f64), unit: &str, aim: Aim<'_>) {
    let show = |number: f64| format!("{number:.digits$} {unit}", digits = usize::from(number < 100.0));
    let ratio = value / floor;
    let verdict = match aim {
        Aim::None => None,
        Aim::RatioOver(aim) => Some((format!("ratio at least {aim}"), keep(name, ratio, aim, ratio / aim))),
        Aim::RatioUnder(aim) => Some((format!("ratio at most {aim}"), keep(name, ratio, aim, aim / ratio))),
        Aim::Over(aim) => Some((format!("at least {aim} {unit}"), value >= aim)),
        Aim::Under(aim) => Some((format!("under {aim} {unit}"), value < aim)),
        Aim::Other(text, is_met) => Some((text.into(), is_met)),
    };
    let verdict = verdict.map(|(text, is_met)| format!("{text}: {}", if is_met { "met" } else { "MISSED" }));
    println!(
        "  {name:<56}{:>14}{:>14}{ratio:>8.2}  {}",
        show(value),
        show(floor),
        verdict.unwrap_or_default()
    );
}

pub(crate) fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
}

/// Keeps a section's ratios, so that running another one redraws the whole plot.
pub(crate) fn save(section: &str) -> Result<()> {
    let bars = PLOTTED.lock().map(|mut bars| std::mem::take(&mut *bars)).unwrap_or_default();
    fs::create_dir_all(FOLDER)?;
    Ok(fs::write(Path::new(FOLDER).join(format!("{section}.json")), serde_json::to_vec(&bars)?)?)
}

pub(crate) fn plot(sections: &[&str]) -> Result<()> {
    const AIM_AT: f64 = 560.0;
    const DOUBLING: f64 = 60.0;
    let saved =
        sections.iter().filter_map(|name| fs::read(Path::new(FOLDER).join(format!("{name}.json"))).ok());
    let bars: Vec<Bar> =
        saved.flat_map(|bytes| serde_json::from_slice::<Vec<Bar>>(&bytes).unwrap_or_default()).collect();
    let height = 50 + 22 * bars.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 900 {height}' font-family='sans-serif' font-size='13'>\n\
         <title>Each measured ratio against its aim</title>\n<rect width='900' height='{height}' fill='white'/>\n"
    );
    for (doublings, label) in
        [(-2.0, "¼"), (-1.0, "½"), (0.0, "the aim"), (1.0, "2×"), (2.0, "4×"), (3.0, "8×")]
    {
        let x = AIM_AT + DOUBLING * doublings;
        writeln!(
            svg,
            "<path d='M{x} 28V{}' stroke='#ccc'/><text x='{x}' y='20' text-anchor='middle'>{label}</text>",
            height - 10
        )?;
    }
    for (Bar { name, ratio, aim, share }, y) in bars.iter().zip((36..).step_by(22)) {
        let end = AIM_AT + DOUBLING * share.log2().clamp(-2.5, 3.2);
        let base = y + 12;
        let x = end.min(AIM_AT);
        let width = (end - AIM_AT).abs().max(1.0);
        let colour = if *share >= 1.0 { "#0072b2" } else { "#d55e00" };
        writeln!(
            svg,
            "<text x='10' y='{base}'>{name}</text><rect x='{x:.0}' y='{y}' width='{width:.0}' height='15' fill='{colour}'/>"
        )?;
        writeln!(svg, "<text x='890' y='{base}' text-anchor='end'>{ratio:.2} (aim {aim})</text>")?;
    }
    fs::write(Path::new(FOLDER).join("performance.svg"), svg + "</svg>\n")?;
    println!("\nThe ratios are plotted in {FOLDER}/performance.svg");
    Ok(())
}

/// Returns whether the aim is met.
fn keep(name: &str, ratio: f64, aim: f64, share: f64) -> bool {
    PLOTTED.lock().iter_mut().for_each(|bars| bars.push(Bar { name: name.into(), ratio, aim, share }));
    share >= 1.0
}
