//! Summaries of lists of numbers.

/// The middle value, or the upper of the middle two, so it is always one of the values. It takes
/// linear time and leaves `values` in another order. An empty list has no median.
pub fn median(values: &mut [f64]) -> Option<f64> {
    if values.is_empty() {
        return None;
    }
    let (_, middle, _) = values.select_nth_unstable_by(values.len() / 2, f64::total_cmp);
    Some(*middle)
}

/// The middle value of a sorted list, or the mean of the middle two. An empty list has no median.
pub fn median_of_sorted(sorted: &[f64]) -> Option<f64> {
    let upper = sorted.get(sorted.len() / 2)?;
    let lower = sorted[(sorted.len() - 1) / 2];
    Some(upper.midpoint(lower))
}

/// Where repeated measurements of one quantity lie, and how far they scatter.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MeanAndDeviation {
    /// The arithmetic mean.
    pub mean: f64,
    /// The sample standard deviation, with Bessel's correction. It takes two values or more.
    pub deviation: Option<f64>,
}

/// The mean and the standard deviation of `values`, unless there are none.
pub fn mean_and_deviation(values: &[f64]) -> Option<MeanAndDeviation> {
    if values.is_empty() {
        return None;
    }
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    let deviation = (values.len() > 1).then(|| (squares / (count - 1.0)).sqrt());
    Some(MeanAndDeviation { mean, deviation })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_medians_differ_only_for_an_even_count() {
        assert_eq!(median(&mut [9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median_of_sorted(&[1.0, 2.0, 9.0]), Some(2.0));
        assert_eq!(median(&mut [9.0, 1.0, 4.0, 2.0]), Some(4.0));
        assert_eq!(median_of_sorted(&[1.0, 2.0, 4.0, 9.0]), Some(3.0));
        assert_eq!(median(&mut []), None);
        assert_eq!(median_of_sorted(&[]), None);
    }

    #[test]
    fn a_deviation_takes_two_values() {
        let expected = |mean, deviation| Some(MeanAndDeviation { mean, deviation });
        assert_eq!(mean_and_deviation(&[]), None);
        assert_eq!(mean_and_deviation(&[3.0]), expected(3.0, None));
        assert_eq!(mean_and_deviation(&[1.0, 3.0, 5.0]), expected(3.0, Some(2.0)));
    }
}
