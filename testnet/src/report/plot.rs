//! Charts as SVG, with no script.

use std::f64::consts::TAU;

use super::html::{escape, number};

const SIZE: (f64, f64) = (520.0, 300.0);
/// Left, top, right and bottom of the plotted area.
const AREA: (f64, f64, f64, f64) = (64.0, 14.0, 504.0, 252.0);
/// As many as the page has colours.
const COLOURS: usize = 8;
const MOST_MARKED: usize = 24;
/// Below this, the step between two ticks would round to 0.
const SMALLEST_SPAN: f64 = 1e-300;
/// How far a bound is drawn to each side of the values that it applies to.
const BOUND_REACH: f64 = 40.0;

#[derive(Default)]
pub(super) struct Chart {
    pub(super) title: String,
    pub(super) axes: (String, &'static str),
    pub(super) log_x: bool,
    pub(super) series: Vec<Series>,
    /// What is expected. Each is drawn as a dashed level, in no series' colour.
    pub(super) bounds: Vec<Series>,
    /// Labelled upright lines.
    pub(super) marks: Vec<(f64, String)>,
    /// If not empty, the names of 0, 1, 2… on the x axis. Points are then not joined.
    pub(super) categories: Vec<String>,
}

/// Each point is x, y, and half the height of its error bar.
pub(super) struct Series(pub(super) String, pub(super) Vec<(f64, f64, f64)>);

struct Axis {
    ends: (f64, f64),
    ticks: Vec<f64>,
    log: bool,
}

impl Chart {
    /// Nothing, if it has no points.
    pub(super) fn figure(mut self) -> String {
        self.series.iter_mut().for_each(|series| series.1.retain(|point| !self.log_x || point.0 > 0.0));
        // One without points keeps its colour, so that a colour means the same in every chart.
        self.series.iter_mut().filter(|series| series.1.is_empty()).for_each(|series| series.0.clear());
        let points: Vec<_> = self.series.iter().chain(&self.bounds).flat_map(|series| &series.1).collect();
        if points.is_empty() {
            return String::new();
        }
        let across = match self.categories.len() as f64 {
            0.0 => Axis::new(points.iter().map(|point| point.0), self.log_x),
            count => Axis {
                ends: (-0.5, count - 0.5),
                ticks: (0..count as u32).map(f64::from).collect(),
                log: false,
            },
        };
        let up = Axis::new(points.iter().map(|point| point.1 + point.2), false);
        let (left, top, right, bottom) = AREA;
        let mut svg = String::new();
        let x = |value| left + across.share(value) * (right - left);
        let y = |value| bottom - up.share(value) * (bottom - top);
        for tick in &up.ticks {
            svg += &format!(
                r#"<path class="grid" d="M{left} {0:.1}H{right}"/><text x="{1}" y="{0:.1}" dy="4" text-anchor="end">{2}</text>"#,
                y(*tick),
                left - 6.0,
                label(*tick)
            );
        }
        for tick in &across.ticks {
            let name = self.categories.get(*tick as usize).map_or_else(|| label(*tick), |name| escape(name));
            svg += &format!(
                r#"<path class="grid" d="M{0:.1} {top}V{bottom}"/><text x="{0:.1}" y="{1}" text-anchor="middle">{name}</text>"#,
                x(*tick),
                bottom + 16.0
            );
        }
        for (row, (at, name)) in self
            .marks
            .iter()
            .filter(|(at, _)| (0.0..=1.0).contains(&across.share(*at)))
            .take(MOST_MARKED)
            .enumerate()
        {
            let height = bottom - 6.0 - 13.0 * (row % 8) as f64;
            let side = if across.share(*at) > 0.8 { r#"dx="-3" text-anchor="end""# } else { r#"dx="3""# };
            svg += &format!(
                r#"<path class="mark" d="M{0:.1} {top}V{bottom}"/><text x="{0:.1}" y="{height}" {side}>{1}</text>"#,
                x(*at),
                escape(name)
            );
        }
        for Series(name, points) in &self.bounds {
            let (Some(first), Some(last)) = (points.first(), points.last()) else { continue };
            let start = (x(first.0) - BOUND_REACH).max(left);
            let end = (x(last.0) + BOUND_REACH).min(right);
            let level = y(first.1);
            svg += &format!(
                r#"<path class="mark" d="M{start:.1} {level:.1}H{end:.1}"/><text x="{start:.1}" y="{level:.1}" dx="3" dy="-4">{}</text>"#,
                escape(name)
            );
        }
        for (colour, Series(name, points)) in self.series.iter().enumerate() {
            let line: String =
                points.iter().map(|point| format!("{:.1},{:.1} ", x(point.0), y(point.1))).collect();
            svg += &format!(r#"<g class="c{}">"#, colour % COLOURS);
            svg.extend(self.categories.is_empty().then(|| format!(r#"<polyline points="{line}"/>"#)));
            let marked = if points.len() <= MOST_MARKED { &points[..] } else { &[] };
            for (a, b, margin) in marked {
                let across = x(*a);
                let low = y((b - margin).max(b.min(0.0)));
                let high = y(b + margin);
                let middle = y(*b);
                svg += &format!(
                    r#"<path d="M{across:.1} {low:.1}V{high:.1}"/><circle cx="{across:.1}" cy="{middle:.1}" r="3.5"><title>{} {}</title></circle>"#,
                    escape(name),
                    number(*b)
                );
            }
            svg += "</g>";
        }
        svg += &format!(
            r#"<text x="{}" y="{}" text-anchor="middle">{}</text>"#,
            (left + right) / 2.0,
            SIZE.1 - 10.0,
            escape(&self.axes.0)
        );
        svg += &format!(
            r#"<text transform="translate(12 {}) rotate(-90)" text-anchor="middle">{}</text>"#,
            (top + bottom) / 2.0,
            self.axes.1
        );
        figure(&self.title, &svg, self.series.iter().map(|series| series.0.as_str()))
    }
}

impl Axis {
    /// A plain one includes 0. Both end at a round number.
    fn new(values: impl Iterator<Item = f64>, log: bool) -> Self {
        let (least, most) =
            values.fold((f64::INFINITY, 0f64), |(least, most), value| (least.min(value), most.max(value)));
        let ticks: Vec<_> = if log {
            let first = least.log10().floor() as i32;
            let last = most.log10().ceil() as i32;
            (first..=last.max(first + 1)).map(|power| 10f64.powi(power)).collect()
        } else {
            let least = least.min(0.0);
            let most = if (most - least).is_normal() { most } else { 1.0 };
            let span = (most - least).max(SMALLEST_SPAN);
            let unit = 10f64.powf((span / 5.0).log10().floor());
            let step = [1.0, 2.0, 5.0]
                .map(|factor| factor * unit)
                .into_iter()
                .find(|step| span / step <= 6.0)
                .unwrap_or(10.0 * unit);
            let first = (least / step).floor() as i32;
            let last = (most / step - 1e-9).ceil() as i32;
            (first..=last.max(first + 1)).map(|count| f64::from(count) * step).collect()
        };
        Self { ends: (ticks[0], ticks[ticks.len() - 1]), ticks, log }
    }

    fn share(&self, value: f64) -> f64 {
        let [start, end, value] =
            [self.ends.0, self.ends.1, value].map(|value| if self.log { value.ln() } else { value });
        (value - start) / (end - start)
    }
}

/// The nodes on a circle, coloured by group, with a curve for each pair and how often it talked.
pub(super) fn graph(title: &str, groups: &[(String, usize)], pairs: &[((usize, usize), usize)]) -> String {
    let size = groups.iter().map(|group| group.1).sum::<usize>() as f64;
    let middle = (SIZE.0 / 2.0, SIZE.1 / 2.0);
    let place = |node: usize| (TAU * node as f64 / size).sin_cos();
    let place = |node| (middle.0 + 200.0 * place(node).0, middle.1 - 138.0 * place(node).1);
    let busiest = pairs.iter().map(|pair| pair.1).max().unwrap_or(1) as f64;
    let mut svg = String::new();
    for ((from, to), times) in pairs {
        let (a, b) = place(*from);
        let (c, d) = place(*to);
        let width = 0.4 + 4.0 * (*times as f64 - 1.0).sqrt() / busiest.sqrt();
        svg += &format!(
            r#"<path class="edge" stroke-width="{width:.1}" d="M{a:.1} {b:.1}Q{} {} {c:.1} {d:.1}"><title>{from} and {to}: {times}</title></path>"#,
            middle.0, middle.1
        );
    }
    let colours =
        groups.iter().enumerate().flat_map(|(colour, group)| std::iter::repeat_n(colour % COLOURS, group.1));
    for (node, colour) in colours.enumerate() {
        let (x, y) = place(node);
        let radius = (400.0 / size).clamp(1.0, 6.0);
        svg += &format!(
            r#"<g class="c{colour}"><circle cx="{x:.1}" cy="{y:.1}" r="{radius:.1}"><title>{node}</title></circle></g>"#
        );
    }
    figure(title, &svg, groups.iter().map(|group| group.0.as_str()))
}

fn figure<'a>(title: &str, svg: &str, names: impl Iterator<Item = &'a str>) -> String {
    let keys = names.enumerate().filter(|(_, name)| !name.is_empty());
    let legend: String = keys
        .map(|(colour, name)| format!(r#"<li><b class="c{}">●</b> {}</li>"#, colour % COLOURS, escape(name)))
        .collect();
    format!(
        r#"<figure><figcaption>{0}</figcaption><svg viewBox="0 0 {1} {2}" role="img" aria-label="{0}">{svg}</svg><ul>{legend}</ul></figure>"#,
        escape(title),
        SIZE.0,
        SIZE.1
    )
}

fn label(tick: f64) -> String {
    if (1e4..1e6).contains(&tick) { format!("{}k", number(tick / 1e3)) } else { number(tick) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_axis_spans_zero_and_every_value_in_a_few_ticks() {
        for values in [[3.0, 47.0], [-12.0, 5.0], [-0.3, -0.1], [0.0, 0.0], [0.0, 5e-324], [0.0, 1e-305]] {
            let axis = Axis::new(values.into_iter(), false);
            assert!((2..=8).contains(&axis.ticks.len()), "{values:?}");
            assert!(
                [0.0, values[0], values[1]].iter().all(|value| (0.0..=1.0).contains(&axis.share(*value))),
                "{values:?}"
            );
        }
    }
}
