//! Least squares for a few points and fewer terms.

/// The part of `values` that no weighted sum of `basis` explains. The basis is orthonormal.
pub fn residual(basis: &[Vec<f64>], mut values: Vec<f64>) -> Vec<f64> {
    for vector in basis {
        let weight = dot(vector, &values);
        for (value, part) in values.iter_mut().zip(vector) {
            *value -= weight * part;
        }
    }
    values
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// An orthonormal basis of the polynomials up to `degree` at these distinct `places`, lowest first.
pub fn polynomials(places: &[f64], degree: usize) -> Vec<Vec<f64>> {
    let mut basis: Vec<Vec<f64>> = Vec::new();
    for power in 0..=degree as i32 {
        let term = residual(&basis, places.iter().map(|place| place.powi(power)).collect());
        let length = dot(&term, &term).sqrt().max(f64::MIN_POSITIVE);
        basis.push(term.into_iter().map(|value| value / length).collect());
    }
    basis
}
