//! Keeps the rounds of one call at one of an upstream's URLs. A modern server may hold what it has asked in its memory,
//! so the `requestState` that it gives is marked with the URL, and the mark is taken off before the server sees it again.

use portico_protocol::Object;

const STATE: &str = "requestState";
const PREFIX: &str = "portico-url-";

/// Marks a result that asks for input, or a call's parameters, even if there is no state.
pub fn add(result: &mut Object, position: usize) {
    let state = result.string(STATE).map(|state| format!(".{state}")).unwrap_or_default();
    result.set(STATE, format!("{PREFIX}{position}{state}"));
}

/// The position of the URL that a request has to go to, if it is a later round.
pub fn read(params: &Object) -> Option<usize> {
    params.string(STATE)?.strip_prefix(PREFIX)?.split('.').next()?.parse().ok()
}

/// Leaves the state as the server gave it.
pub fn remove(params: &mut Object) {
    let Some(marked) = read(params).and_then(|_| params.take(STATE)) else { return };
    if let Some((_, state)) = marked.string().unwrap_or_default().split_once('.') {
        params.set(STATE, state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_comes_back_as_it_was_and_so_does_its_absence() {
        for state in [None, Some(""), Some("a.b"), Some("portico-url-1.x")] {
            let mut params = Object::new();
            state.inspect(|state| params.set(STATE, *state));
            add(&mut params, 12);
            assert_eq!(read(&params), Some(12));
            remove(&mut params);
            assert_eq!(params.string(STATE).as_deref(), state);
        }
    }
}
