//! A cut result fits as its client gets it, unless it says that it cannot, and its pages fit and lose nothing.
//!
//! The input is a limit, a revision and a result's members, in which `@` and `^` stand for long text.

#[path = "../../../middleware/src/truncate/cut.rs"]
mod cut;
#[path = "../../../middleware/src/truncate/repeats.rs"]
mod repeats;

use cut::Cutter;
use portico_protocol::{Era, Json, Method, Object, Revision, Target, translate};
use serde_json::Value;

const MARKER: &str = "\n[truncated by portico: ";

pub fn check(input: &[u8]) {
    let [limit, revision, members @ ..] = input else { return };
    let revision = Revision::ALL[usize::from(*revision) % Revision::ALL.len()];
    let cutter = Cutter { limit: 512 + 4 * usize::from(*limit), revision };
    let target = Target::new("up".into(), "tool", Default::default());
    let members = String::from_utf8_lossy(members)
        .replace('@', &"x".repeat(300))
        .replace('^', &r#"é😀\n\u0001\""#.repeat(20));
    let Some(result) = Json::parse(&format!("{{{members}}}")).and_then(|json| json.object()) else { return };
    let as_sent = |mut result: Object| {
        match revision.era() {
            Era::Modern => translate::to_modern(&mut result),
            Era::Legacy => translate::to_legacy(&mut result, Method::CallTool, &target, revision),
        }
        Json::parse(result.to_json().text()).expect("what comes out is JSON")
    };
    let assert_fits =
        |sent: &Json| assert!(sent.text().len() <= cutter.limit, "over {}: {sent:?}", cutter.limit);
    if cutter.fits(&result, &target) {
        return assert_fits(&as_sent(result));
    }
    let mut kept = None;
    let (result, is_over) =
        cutter.cut(result, &target, "0123456789abcdef".into(), |handle, text| kept = Some((handle, text)));
    let first = as_sent(result);
    if !is_over {
        assert_fits(&first);
    }
    let (Some((handle, whole)), Some(first)) = (kept, first.read::<Value>()) else { return };
    let texts = first["content"].as_array().unwrap().iter().filter_map(|block| block["text"].as_str());
    let (shown, mut offset) = texts.rev().find_map(|text| marked(text, &handle)).expect("a cut is marked");
    assert!(whole[..offset].ends_with(shown));
    loop {
        let page = as_sent(cutter.page(&handle, &whole, offset));
        assert_fits(&page);
        let page: Value = page.read().unwrap();
        let text = page["content"][0]["text"].as_str().unwrap();
        if page["_meta"]["portico/truncated"] != true {
            return assert_eq!(text, &whole[offset..]);
        }
        let (shown, next) = marked(text, &handle).unwrap();
        assert!(next > offset && shown == &whole[offset..next]);
        offset = next;
    }
}

/// The text before a marker, and the offset that the marker gives.
fn marked<'a>(text: &'a str, handle: &str) -> Option<(&'a str, usize)> {
    let (shown, marker) = text.rsplit_once(MARKER).filter(|(_, marker)| marker.contains(handle))?;
    Some((shown, marker.strip_suffix(']')?.rsplit(' ').next()?.parse().ok()?))
}
