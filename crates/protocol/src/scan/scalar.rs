//! The values that are neither strings nor made of other values.

use super::strings::repeated;

/// The length of the number, `true`, `false` or `null` that some bytes begin with.
#[inline(always)]
pub fn length(bytes: &[u8]) -> Option<usize> {
    match bytes {
        _ if bytes.first()? <= &b'9' => past_number(bytes).map(|rest| bytes.len() - rest.len()),
        _ if bytes.starts_with(b"true") || bytes.starts_with(b"null") => Some(4),
        _ => bytes.starts_with(b"false").then_some(5),
    }
}

#[inline(always)]
fn past_number(bytes: &[u8]) -> Option<&[u8]> {
    let mut rest = match bytes.strip_prefix(b"-").unwrap_or(bytes) {
        [b'0', rest @ ..] => rest,
        whole => past_digits(whole)?,
    };
    if let [b'.', fraction @ ..] = rest {
        rest = past_digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => past_digits(exponent),
        _ => Some(rest),
    }
}

/// What follows one digit or more. They are taken eight at a time, since their number is hard to predict.
#[inline(always)]
fn past_digits(bytes: &[u8]) -> Option<&[u8]> {
    let mut rest = bytes;
    let count = loop {
        let Some((word, after)) = rest.split_first_chunk() else {
            break rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        };
        // A digit becomes 0 to 9. A sum carries only into the bytes after the first non-digit.
        let values = u64::from_le_bytes(*word) ^ repeated(b'0');
        match (values | values.wrapping_add(repeated(6))) & repeated(0xf0) {
            0 => rest = after,
            others => break others.trailing_zeros() as usize / 8,
        }
    };
    Some(&rest[count..]).filter(|rest| rest.len() < bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_end_at_any_other_byte_however_many_they_are() {
        for (count, byte) in (1..20).flat_map(|count| (0..=u8::MAX).map(move |byte| (count, byte))) {
            for after in [0, 9] {
                let bytes = [vec![b'9'; count], vec![byte], vec![b','; after]].concat();
                assert_eq!(past_digits(&bytes).unwrap().len(), after + usize::from(!byte.is_ascii_digit()));
            }
        }
    }
}
