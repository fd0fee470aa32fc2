//! Words that say nothing about a task.
//!
//! Descriptions are terse, so words like `you` and `my` are rare in them, and BM25 alone would take those for the most
//! telling words of a request. The usual published lists are for prose, and have words that tools need, such as `up`
//! and `out`, or even `find`, `get` and `show`.

use std::sync::LazyLock;

const ENGLISH_GRAMMAR: &str = "
    a about above after again against all also am an and any anything are as at be because been before being below
    between both but by can could d did do does doing don during each else for from further had has have having he her
    here hers him his how i if in into is it its itself just ll m may me might more most must my myself no nor not of on
    once only or other our ours own re s same shall she should so some something such t than that the their theirs them
    then there these they this those through to too until us ve very was we were what when where whether which while who
    whom whose why will with would you your yours";
const ENGLISH_COURTESY: &str =
    "hello help hey hi kindly know let like looking need please tell thank thanks want";
const CHINESE: &str =
    "的 了 吗 嗎 呢 吧 我 你 请 請 是 在 和 把 这 這 那 个 個 一 帮 幫 一个 一下 这个 帮我 可以";

static LISTED: LazyLock<foldhash::HashSet<&str>> = LazyLock::new(|| {
    [ENGLISH_GRAMMAR, ENGLISH_COURTESY, CHINESE].into_iter().flat_map(str::split_whitespace).collect()
});

/// Takes a word in lower case.
pub fn is_stop_word(word: &str) -> bool {
    // Japanese writes its particles and endings in hiragana.
    LISTED.contains(word) || word.chars().all(|character| matches!(character, '\u{3040}'..='\u{309f}'))
}
