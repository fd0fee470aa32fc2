//! A terminal emulator, which turns a shell's output into rows of styled text for the page to paint.

use std::{
    num::NonZeroU16,
    panic::{AssertUnwindSafe, catch_unwind},
};

use serde::{Deserialize, Serialize};
use vt100::{Callbacks, Cell, Color, Parser};

/// Rows that may scroll away between two frames and still reach the page, which keeps as many.
const HISTORY_ROWS: usize = 1000;

#[derive(Clone, Copy, Deserialize)]
pub struct Size {
    rows: u32,
    cols: u32,
}

impl Size {
    pub fn rows(self) -> NonZeroU16 {
        within(self.rows, 200)
    }

    pub fn cols(self) -> NonZeroU16 {
        within(self.cols, 500)
    }
}

/// Clamps a count of rows or columns. The least is two, since a wide character needs two cells.
fn within(count: u32, most: u16) -> NonZeroU16 {
    NonZeroU16::new(u16::try_from(count).unwrap_or(most).clamp(2, most)).unwrap_or(NonZeroU16::MIN)
}

/// What has changed on the screen since the last frame.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Frame {
    /// The rows that have scrolled off the top.
    history: Vec<Row>,
    height: usize,
    changed: Vec<(usize, Row)>,
    application_cursor: bool,
    bracketed_paste: bool,
    alternate_screen: bool,
}

type Row = Vec<Run>;

/// Neighbouring cells that look alike.
#[derive(Clone, Debug, PartialEq, Serialize)]
struct Run {
    text: String,
    cells: u16,
    #[serde(flatten)]
    style: Style,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
struct Style {
    #[serde(skip_serializing_if = "Option::is_none")]
    fg: Option<Colour>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bg: Option<Colour>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    classes: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
enum Colour {
    /// One of the sixteen that the page's style sheet chooses.
    Named(u8),
    Rgb([u8; 3]),
}

impl Colour {
    fn of(color: Color) -> Option<Self> {
        let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
        Some(match color {
            Color::Default => return None,
            Color::Idx(index @ ..16) => Self::Named(index),
            Color::Idx(index @ 16..232) => Self::Rgb([36, 6, 1].map(|unit| level((index - 16) / unit % 6))),
            Color::Idx(index) => Self::Rgb([8 + 10 * (index - 232); 3]),
            Color::Rgb(red, green, blue) => Self::Rgb([red, green, blue]),
        })
    }
}

impl Style {
    fn of(cell: &Cell, has_cursor: bool) -> Self {
        let classes = [
            ("bold", cell.bold()),
            ("dim", cell.dim()),
            ("italic", cell.italic()),
            ("underline", cell.underline()),
            ("inverse", cell.inverse()),
            ("wide", cell.is_wide()),
            ("cursor", has_cursor),
        ];
        let classes = classes.into_iter().filter_map(|(class, applies)| applies.then_some(class)).collect();
        Self { fg: Colour::of(cell.fgcolor()), bg: Colour::of(cell.bgcolor()), classes }
    }
}

/// Replies to the escape sequences with which editors and shells query the terminal, and on which they wait.
#[derive(Default)]
struct Replies(String);

impl Callbacks for Replies {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        mark: Option<u8>,
        _: Option<u8>,
        params: &[&[u16]],
        action: char,
    ) {
        let (row, col) = screen.cursor_position();
        match (mark, params, action) {
            (None, [[5]], 'n') => self.0 += "\x1b[0n",
            (None, [[6]], 'n') => {
                self.0 += &format!("\x1b[{};{}R", row + 1, (col + 1).min(screen.size().1.get()))
            }
            (None, [] | [[0]], 'c') => self.0 += "\x1b[?1;2c",
            _ => {}
        }
    }
}

pub struct Screen {
    parser: Box<Parser<Replies>>,
    size: Size,
    /// The rows as the page has them.
    painted: Vec<Row>,
}

impl Screen {
    pub fn new(size: Size) -> Self {
        Self { parser: blank(size), size, painted: Vec::new() }
    }

    pub fn with_output(mut self, output: &[u8]) -> Self {
        self.attempt(|parser| parser.process(output));
        self
    }

    pub fn resize(&mut self, size: Size) {
        self.size = size;
        self.attempt(|parser| parser.set_size(size.rows(), size.cols()));
    }

    /// Output can be any bytes at all. If the emulator panics on them, the screen is cleared and the shell goes on.
    fn attempt(&mut self, change: impl FnOnce(&mut Parser<Replies>)) {
        if catch_unwind(AssertUnwindSafe(|| change(&mut self.parser))).is_err() {
            self.parser = blank(self.size);
        }
    }

    /// The replies to write to the shell's input.
    pub fn take_replies(&mut self) -> String {
        std::mem::take(&mut self.parser.callbacks_mut().0)
    }

    pub fn frame(&mut self) -> Frame {
        let screen = self.parser.screen_mut();
        let (height, width) = screen.size();
        let mut history = Vec::new();
        for offset in (1..=screen.scrollback_len()).rev() {
            screen.set_scrollback(offset);
            history.push(row(screen, 0, None));
        }
        screen.set_scrollback(0);
        screen.clear_scrollback();

        // After the last cell of a row has been written, the cursor waits beyond it.
        let (cursor_row, cursor_col) = screen.cursor_position();
        let cursor =
            |index| (index == cursor_row && !screen.hide_cursor()).then_some(cursor_col.min(width.get() - 1));
        let rows: Vec<_> = (0..height.get()).map(|index| row(screen, index, cursor(index))).collect();
        let changed = rows.iter().enumerate().filter(|(index, row)| self.painted.get(*index) != Some(*row));
        let changed = changed.map(|(index, row)| (index, row.clone())).collect();
        self.painted = rows;
        Frame {
            history,
            height: height.get().into(),
            changed,
            application_cursor: screen.application_cursor(),
            bracketed_paste: screen.bracketed_paste(),
            alternate_screen: screen.alternate_screen(),
        }
    }
}

fn blank(size: Size) -> Box<Parser<Replies>> {
    Box::new(Parser::new_with_callbacks(size.rows(), size.cols(), HISTORY_ROWS, Replies::default()))
}

fn row(screen: &vt100::Screen, index: u16, cursor: Option<u16>) -> Row {
    let mut runs = Row::new();
    let cells = (0..).map_while(|col| Some((col, screen.cell(index, col)?)));
    for (col, cell) in cells.filter(|(_, cell)| !cell.is_wide_continuation()) {
        let cells = 1 + u16::from(cell.is_wide());
        let style = Style::of(cell, cursor.is_some_and(|cursor| (col..col + cells).contains(&cursor)));
        let text = if cell.has_contents() { cell.contents() } else { " " };
        // A font gives a wide character any width it likes, so each gets a box of its own.
        match runs.last_mut().filter(|run| run.style == style && !cell.is_wide()) {
            Some(run) => {
                run.text += text;
                run.cells += cells;
            }
            None => runs.push(Run { text: text.into(), cells, style }),
        }
    }
    if let Some(last) = runs.last_mut().filter(|run| run.style == Style::default()) {
        while last.text.ends_with(' ') {
            last.text.pop();
            last.cells -= 1;
        }
    }
    runs.pop_if(|run| run.text.is_empty());
    runs
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn screen(output: &str) -> Screen {
        Screen::new(Size { rows: 2, cols: 10 }).with_output(output.as_bytes())
    }

    fn frame(screen: &mut Screen) -> Value {
        serde_json::to_value(screen.frame()).unwrap()
    }

    #[test]
    fn cells_that_look_alike_become_one_run() {
        let expected = json!([
            {"text": "ab", "cells": 2, "fg": 1, "classes": ["bold"]},
            {"text": "日", "cells": 2, "bg": [255, 135, 0], "classes": ["wide"]},
            {"text": " ", "cells": 1, "classes": ["cursor"]},
        ]);
        assert_eq!(frame(&mut screen("\x1b[1;31mab\x1b[0;48;5;208m日\x1b[m"))["changed"][0][1], expected);
    }

    #[test]
    fn a_frame_has_only_what_is_new() {
        let mut screen = screen("1\r\n2\r\n3\r\n4");
        assert_eq!(
            frame(&mut screen)["history"],
            json!([[{"text": "1", "cells": 1}], [{"text": "2", "cells": 1}]])
        );
        let next = frame(&mut screen.with_output(b"5"));
        assert_eq!((&next["history"], next["changed"].as_array().unwrap().len()), (&json!([]), 1));
    }

    #[test]
    fn a_program_is_told_where_the_cursor_is() {
        assert_eq!(screen("\nab\x1b[6n\x1b[c").take_replies(), "\x1b[2;3R\x1b[?1;2c");
    }

    #[test]
    fn any_output_at_any_size_can_be_painted() {
        let pieces = [
            "\x1b[",
            "\x1b",
            "\x1b]",
            "\x1b[?1049",
            "999",
            "2",
            ";",
            "日",
            "e\u{301}",
            "\r",
            "\n",
            "\t",
            "\x08",
        ];
        let mut rng = fastrand::Rng::with_seed(7);
        let mut screen = screen("");
        for _ in 0..500 {
            let output = (0..60).flat_map(|_| match rng.u8(..3) {
                0 => vec![rng.u8(..)],
                1 => format!("\x1b[{};{}{}", rng.u8(..12), rng.u8(..12), rng.char('@'..='u')).into(),
                _ => pieces[rng.usize(..pieces.len())].into(),
            });
            screen = screen.with_output(&output.collect::<Vec<u8>>());
            let size = Size { rows: rng.u32(..12), cols: rng.u32(..12) };
            screen.resize(size);
            assert_eq!(screen.frame().height, usize::from(size.rows().get()));
        }
        screen.resize(Size { rows: u32::MAX, cols: 9999 });
        assert_eq!(screen.frame().height, 200);
    }
}
