//! Cuts a result to a size limit, and the text that was cut off into pages.

use std::{borrow::Cow, ops::Range};

use portico_protocol::{Era, Json, Method, Object, Revision, Target, meta, translate};

use super::repeats::is_repeated;

/// Cuts results for one client. Sizes are those of the result as that client will get it.
#[derive(Clone, Copy)]
pub struct Cutter {
    pub limit: usize,
    pub revision: Revision,
}

/// A content block.
struct Block {
    json: Json,
    /// Where the text that it stands for is in the whole text, unless it is binary.
    text: Option<Range<usize>>,
}

impl Block {
    fn is_binary(&self) -> bool {
        self.text.is_none()
    }
}

/// The blocks of a result. Their texts may be very large, so they are held only once, in the form in which they will be kept.
#[derive(Default)]
struct Content {
    blocks: Vec<Block>,
    /// The texts of the blocks, with a line break between each two.
    whole: String,
    has_text: bool,
}

impl Content {
    fn of(result: &Object) -> Self {
        let mut content = Self::default();
        if let Some(given) = result.get("content") {
            // `content` that is wrongly not a list becomes one text block, so that it is not lost.
            let as_text = || translate::text_block(given.string().as_deref().unwrap_or(given.text())).into();
            given
                .items()
                .unwrap_or_else(|| vec![as_text()])
                .into_iter()
                .for_each(|block| content.push(block));
        }
        content
    }

    fn push(&mut self, json: Json) {
        let block = json.object().unwrap_or_default();
        let resource = block.object("resource").unwrap_or_default();
        let text =
            match (block.string("type").as_deref(), block.string("text"), resource.string("text")) {
                (Some("image" | "audio"), ..) => None,
                (Some("text"), Some(text), _) => Some(self.append(text)),
                (_, _, Some(text)) => Some(self.append(
                    format!("Resource {}:\n{text}", resource.string("uri").unwrap_or_default()).into(),
                )),
                _ if resource.get("blob").is_some() => None,
                _ => Some(self.append(json.text().into())),
            };
        self.blocks.push(Block { json, text });
    }

    /// Adds a text block. If it is longer than `room` it will be cut, so no more than that is written as JSON.
    fn push_text(&mut self, text: &str, room: usize) {
        let json = translate::text_block(&text[..text.ceil_char_boundary(room)]).into();
        let text = Some(self.append(text.into()));
        self.blocks.push(Block { json, text });
    }

    /// Adds one block's text to the whole, and returns where it is.
    fn append(&mut self, text: Cow<'_, str>) -> Range<usize> {
        let length = text.len();
        if std::mem::replace(&mut self.has_text, true) {
            self.whole.extend(["\n", &text]);
        } else {
            self.whole = text.into_owned();
        }
        self.whole.len() - length..self.whole.len()
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter_map(|block| Some(&self.whole[block.text.clone()?]))
    }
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
        let mut given = Content::of(&result);
        let structured = result.take("structuredContent");

        // Text gets the room that the marker and the parts which cannot be cut leave. If those parts are over the
        // limit by themselves, text gets the whole limit instead of nothing.
        let longest_marker = marked_block("", &handle, original_size, original_size);
        let binaries = given.blocks.iter().filter(|block| block.is_binary()).map(|block| block.json.clone());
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

        let cuttable: usize = given
            .blocks
            .iter()
            .filter(|block| !block.is_binary())
            .map(|block| block.json.text().len() + 1)
            .sum();
        match structured {
            Some(value) if is_over && cuttable + value.text().len() <= room => {
                return (result.with("structuredContent", value), true);
            }
            None if is_over && cuttable <= room => return (result, true),
            Some(value) if !is_repeated(&value, given.texts()) => given.push_text(value.text(), room),
            _ => {}
        }
        translate::set_meta(&mut result, meta::TRUNCATED, true);

        let Content { blocks, mut whole, .. } = given;
        let mut content = Vec::new();
        let mut is_cut = false;
        for Block { json, text } in blocks {
            match text {
                None => content.push(json),
                Some(_) if is_cut => {}
                Some(_) if json.text().len() < room => {
                    room -= json.text().len() + 1;
                    content.push(json);
                }
                Some(text) => {
                    let shown = fitting_prefix(&whole[text.clone()], room);
                    content.push(marked_block(shown, &handle, text.start + shown.len(), whole.len()));
                    is_cut = true;
                }
            }
        }
        if is_cut {
            whole.shrink_to_fit();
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
