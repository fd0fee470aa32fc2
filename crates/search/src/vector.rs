//! A text's embedding.

/// No common model has more, and the dot product of two such vectors fits an `i32`.
const MAX_DIMENSIONS: usize = 8192;

/// The direction of an embedding, in one byte for each dimension. That takes a quarter of the memory of floats, and
/// changes a similarity by about a thousandth.
#[derive(Clone, Debug, PartialEq)]
pub struct Vector {
    components: Box<[i8]>,
    norm: f32,
}

impl Vector {
    /// Returns `None` for numbers that have no direction, or are too many.
    pub fn new(numbers: &[f32]) -> Option<Self> {
        if !numbers.iter().all(|number| number.is_finite()) {
            return None;
        }
        let largest = numbers.iter().map(|number| number.abs()).fold(f32::MIN_POSITIVE, f32::max);
        Self::of(numbers.iter().map(|number| (number / largest * f32::from(i8::MAX)).round() as i8).collect())
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Self::of(bytes.iter().map(|byte| byte.cast_signed()).collect())
    }

    fn of(components: Box<[i8]>) -> Option<Self> {
        if components.len() > MAX_DIMENSIONS {
            return None;
        }
        let norm = dot_product(&components, &components).sqrt();
        (norm > 0.0).then_some(Self { components, norm })
    }

    /// The form in which it is saved.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.components.iter().map(|component| component.cast_unsigned()).collect()
    }

    /// How many numbers it has.
    pub fn dimensions(&self) -> usize {
        self.components.len()
    }

    /// The cosine of the angle between two vectors, unless they differ in length and so are from different models.
    pub(crate) fn cosine(&self, other: &Self) -> Option<f32> {
        (self.dimensions() == other.dimensions())
            .then(|| dot_product(&self.components, &other.components) / (self.norm * other.norm))
    }
}

fn dot_product(one: &[i8], other: &[i8]) -> f32 {
    one.iter().zip(other).map(|(one, other)| i32::from(*one) * i32::from(*other)).sum::<i32>() as f32
}
