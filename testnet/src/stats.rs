//! Means, quantiles, confidence intervals and a straight line. Each is `None` for no data.

use std::time::Duration;

/// Student's t for 95% on both sides, by degrees of freedom from 1.
const T: [f64; 20] = [
    12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160, 2.145, 2.131,
    2.120, 2.110, 2.101, 2.093, 2.086,
];

pub(crate) fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

pub(crate) fn share(values: impl IntoIterator<Item = bool>) -> Option<f64> {
    mean(values.into_iter().map(f64::from))
}

/// By nearest rank.
pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(((share * values.len() as f64).ceil() as usize).saturating_sub(1)).copied()
}

/// Half the width of the mean's 95% confidence interval.
pub(crate) fn margin(values: &[f64]) -> Option<f64> {
    let mean = mean(values.iter().copied())?;
    let freedom = values.len().checked_sub(1).filter(|freedom| *freedom > 0)?;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / freedom as f64;
    // Past the table, this is within 0.3%.
    let t = T.get(freedom - 1).copied().unwrap_or(1.96 + 2.5 / freedom as f64);
    Some(t * (variance / values.len() as f64).sqrt())
}

/// By least squares: the intercept, the slope, and the share of the variance that they explain.
pub(crate) fn line(points: &[(f64, f64)]) -> Option<(f64, f64, f64)> {
    let x = mean(points.iter().map(|point| point.0))?;
    let y = mean(points.iter().map(|point| point.1))?;
    let sum =
        |term: fn(f64, f64) -> f64| points.iter().map(|point| term(point.0 - x, point.1 - y)).sum::<f64>();
    let xx = sum(|x, _| x * x);
    let xy = sum(|x, y| x * y);
    let yy = sum(|_, y| y * y);
    (xx > 1e-12).then(|| (y - x * xy / xx, xy / xx, if yy > 0.0 { xy * xy / (xx * yy) } else { 1.0 }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_agree_with_figures_worked_by_hand() {
        assert_eq!(
            [0.0, 0.5, 0.99].map(|share| quantile((1..=100).rev().map(f64::from), share)),
            [1.0, 50.0, 99.0].map(Some)
        );
        assert!((margin(&[2.0, 4.0, 6.0]).unwrap() - 4.303 * 2.0 / 3f64.sqrt()).abs() < 1e-9);
        assert_eq!((margin(&[2.0]), mean([]), line(&[(1.0, 1.0), (1.0, 2.0)])), (None, None, None));
        assert_eq!(line(&[(0.0, 1.0), (1.0, 3.0), (2.0, 2.0)]), Some((1.5, 0.5, 0.25)));
    }
}
