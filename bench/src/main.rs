//! `make bench`. Each figure stands beside a floor from the same run, since machines differ.
//!
//! Arguments pick sections, as in `make bench ONLY=calls`.

mod calls;
mod drain;
mod file;
mod process;
mod routines;
mod startup;
mod trust;

type Result<T> = std::result::Result<T, keryx_node::SkillError>;

const SECTIONS: [&str; 6] = ["startup", "calls", "routines", "file", "drain", "trust"];

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let mut chosen: Vec<&str> = arguments.iter().map(String::as_str).collect();
    if let ["serve-calls", listen] = chosen[..] {
        return calls::serve(listen).await;
    }
    if chosen == ["serve-routines"] {
        return routines::serve().await;
    }
    if chosen.is_empty() {
        chosen = SECTIONS.into();
    }
    println!(
        "{} cores, {} build",
        std::thread::available_parallelism()?,
        if cfg!(debug_assertions) { "debug" } else { "release" }
    );
    for section in chosen {
        match section {
            "startup" => startup::run().await?,
            "calls" => calls::run().await?,
            "routines" => routines::run().await?,
            "file" => file::run().await?,
            "drain" => drain::run().await?,
            "trust" => trust::run().await?,
            other => return Err(format!("there is no section {other:?}; choose from {SECTIONS:?}").into()),
        }
    }
    Ok(())
}

fn heading(title: &str, floor: &str) {
    println!("\n{title}\n  floor: {floor}\n  {:<38}{:>14}{:>14}{:>8}  target", "", "Keryx", "floor", "ratio");
}

/// `target` is its wording, and whether it was met.
fn row(name: &str, (value, floor): (f64, f64), unit: &str, target: Option<(&str, bool)>) {
    let show = |number: f64| format!("{number:.digits$} {unit}", digits = usize::from(number < 100.0));
    let target = target
        .map_or_else(String::new, |(text, met)| format!("{text}: {}", if met { "met" } else { "MISSED" }));
    println!("  {name:<38}{:>14}{:>14}{:>8.2}  {target}", show(value), show(floor), value / floor);
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
}
