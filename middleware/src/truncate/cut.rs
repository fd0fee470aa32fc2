//! Cuts a result to a size limit, and the text that was cut off into pages.

use std::collections::BTreeSet;

use portico_protocol::{Era, Json, Method, Object, Revision, Target, meta, translate};
use serde_json::Value;

/// Cuts results for one client. Sizes are those of the result as that client will get it.
#[derive(Clone, Copy)]
pub struct Cutter {
    pub limit: usize,
    pub revision: Revision,
}

/// A content block, with the text that it stands for unless it is binary.
struct Block {
    json: Json,
    text: Option<String>,
}

impl Block {
    fn new(json: Json) -> Self {
        let block = json.object().unwrap_or_default();
        let resource = block.object("resource").unwrap_or_default();
        let text = match (block.string("type").as_deref(), block.string("text"), resource.string("text")) {
            (Some("image" | "audio"), ..) => None,
            (Some("text"), Some(text), _) => Some(text.into_owned()),
            (_, _, Some(text)) => {
                Some(format!("Resource {}:\n{text}", resource.string("uri").unwrap_or_default()))
            }
            _ if resource.get("blob").is_some() => None,
            _ => Some(json.text().to_owned()),
        };
        Self { json, text }
    }

    fn is_binary(&self) -> bool {
        self.text.is_none()
    }
}

/// The blocks of a result. `content` that is wrongly not a list becomes one text block, so that it is not lost.
fn blocks_of(content: &Json) -> Vec<Block> {
    let as_text = || translate::text_block(content.string().as_deref().unwrap_or(content.text())).into();
    content.items().unwrap_or_else(|| vec![as_text()]).into_iter().map(Block::new).collect()
}

impl Cutter {
    fn size(self, result: &Object, target: Option<&Target>) -> usize {
        let mut sent = result.clone();
        match (self.revision.era(), target) {
            (Era::Modern, _) => translate::to_modern(&mut sent),
            (Era::Legacy, Some(target)) => {
                translate::to_legacy(&mut sent, Method::CallTool, target, self.revision)
            }
            (Era::Legacy, None) => {}
        }
        let escapes = |(name, _): (&str, _)| Json::from(name).text().len() - name.len() - 2;
        sent.size() + sent.iter().map(escapes).sum::<usize>()
    }

    pub fn fits(self, result: &Object, target: &Target) -> bool {
        self.size(result, Some(target)) <= self.limit
    }

    /// Returns the result, and whether it is still over the limit. If text had to go, `keep` is given
    /// the handle and all the text.
    pub fn cut(
        self,
        mut result: Object,
        target: &Target,
        handle: String,
        keep: impl FnOnce(String, String),
    ) -> (Object, bool) {
        let original_size = self.size(&result, Some(target));
        let mut blocks = result.get("content").map(blocks_of).unwrap_or_default();
        let structured = result.take("structuredContent");

        // Text gets the room that the marker and the parts which cannot be cut leave. If those parts are over the
        // limit by themselves, text gets the whole limit instead of nothing.
        let longest_marker = marked_block("", &handle, original_size, original_size);
        let binaries = blocks.iter().filter(|block| block.is_binary()).map(|block| block.json.clone());
        let uncuttable = result.clone().with("content", Json::array(binaries.clone()));
        let mut skeleton =
            result.clone().with("content", Json::array(binaries.chain([longest_marker.clone()])));
        translate::set_meta(&mut skeleton, meta::TRUNCATED, true);
        let is_over = self.size(&skeleton, Some(target)) > self.limit;
        if is_over {
            let sizes =
                Object::new().with("limitBytes", self.limit as u64).with("resultBytes", original_size as u64);
            translate::set_meta(&mut result, meta::OVER_LIMIT, sizes);
        }
        if !self.fits(&uncuttable, target) {
            skeleton = Object::new().with("content", Json::array([longest_marker]));
        }
        let mut room = self.limit.saturating_sub(self.size(&skeleton, Some(target)));

        let cuttable: usize =
            blocks.iter().filter(|block| !block.is_binary()).map(|block| block.json.text().len() + 1).sum();
        match structured {
            Some(value) if is_over && cuttable + value.text().len() <= room => {
                return (result.with("structuredContent", value), true);
            }
            None if is_over && cuttable <= room => return (result, true),
            Some(value) if !is_repeated(&value, &blocks) => {
                blocks.push(Block::new(translate::text_block(value.text()).into()))
            }
            _ => {}
        }
        translate::set_meta(&mut result, meta::TRUNCATED, true);

        let whole = blocks.iter().filter_map(|block| block.text.as_deref()).collect::<Vec<_>>().join("\n");
        let mut content = Vec::new();
        let mut offset = 0;
        let mut is_cut = false;
        for Block { json, text } in blocks {
            match text {
                None => content.push(json),
                Some(_) if is_cut => {}
                Some(text) if json.text().len() < room => {
                    room -= json.text().len() + 1;
                    offset += text.len() + 1;
                    content.push(json);
                }
                Some(text) => {
                    let shown = fitting_prefix(&text, room);
                    content.push(marked_block(shown, &handle, offset + shown.len(), whole.len()));
                    is_cut = true;
                }
            }
        }
        if is_cut {
            keep(handle, whole);
        }
        (result.with("content", Json::array(content)), is_over)
    }

    /// As much of `text` from `offset` on as fits in one result.
    pub fn page(self, handle: &str, text: &str, offset: usize) -> Object {
        let marked = |shown: &str, next| {
            let mut page =
                Object::new().with("content", Json::array([marked_block(shown, handle, next, text.len())]));
            translate::set_meta(&mut page, meta::TRUNCATED, true);
            page
        };
        let rest = &text[offset..];
        let room = self.limit.saturating_sub(self.size(&marked("", text.len()), None));
        match fitting_prefix(rest, room) {
            shown if shown.len() == rest.len() => translate::text_result(rest),
            shown => marked(shown, offset + shown.len()),
        }
    }
}

/// A text block that ends in the marker, which says how to get the rest.
fn marked_block(shown: &str, handle: &str, next: usize, total: usize) -> Json {
    let text = format!(
        "{shown}\n[truncated by portico: {total} bytes in all; for more, call {} with handle \"{handle}\" and offset {next}]",
        Target::READ_RESULT
    );
    translate::text_block(&text).into()
}

/// The longest start of `text` that takes at most `room` bytes inside a JSON string.
fn fitting_prefix(text: &str, mut room: usize) -> &str {
    let overflow = text.char_indices().find(|(_, character)| {
        let size = match character {
            '"' | '\\' | '\n' | '\r' | '\t' | '\u{8}' | '\u{c}' => 2,
            '\0'..' ' => 6,
            character => character.len_utf8(),
        };
        room.checked_sub(size).map(|left| room = left).is_none()
    });
    &text[..overflow.map_or(text.len(), |(end, _)| end)]
}

/// Whether a text block repeats the structured value, as it does in results that the SDKs build.
fn is_repeated(structured: &Json, blocks: &[Block]) -> bool {
    let Some(value) = structured.read::<Value>() else { return false };
    let only_member =
        value.as_object().filter(|members| members.len() == 1).and_then(|members| members.values().next());
    blocks.iter().filter_map(|block| block.text.as_deref()).any(|text| {
        only_member.and_then(Value::as_str) == Some(text)
            || serde_json::from_str(text).is_ok_and(|parsed: Value| parsed == value)
                && long_numbers(text) == long_numbers(structured.text())
    })
}

/// Numbers that may differ and still parse to the same float.
fn long_numbers(json: &str) -> BTreeSet<&str> {
    let numbers = json.split(|c: char| !c.is_ascii_digit() && c != '.');
    numbers.filter(|number| number.len() > f64::DIGITS as usize).collect()
}
