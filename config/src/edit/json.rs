//! Editing JSON in place.

use std::ops::Range;

use jsonc_parser::{
    ParseOptions, Scanner, ScannerOptions,
    cst::{CstInputValue, CstNode, CstObjectProp, CstRootNode, ObjectPropName},
    tokens::Token,
};
use serde_json::Value;

use super::tree::{self, Syntax};

pub fn rewrite(text: &str, old: &Value, new: &Value) -> Option<String> {
    let root = CstRootNode::parse(text, &ParseOptions::default()).ok()?;
    tree::reconcile(&root.value()?, old, new)?;
    Some(root.to_string())
}

pub fn comments(text: &str) -> Vec<Range<usize>> {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    let mut found = Vec::new();
    while let Ok(Some(token)) = scanner.scan() {
        if matches!(token, Token::CommentLine(_) | Token::CommentBlock(_)) {
            found.push(scanner.token_start()..scanner.token_end());
        }
    }
    found
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(switch) => CstInputValue::Bool(*switch),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}

/// Every property of this name, of which the last is the one that counts.
fn properties(object: &CstNode, key: &str) -> Vec<CstObjectProp> {
    let all = object.as_object().map(|object| object.properties()).unwrap_or_default();
    all.into_iter().filter(|property| property.decoded_name().as_deref() == Some(key)).collect()
}

impl Syntax for CstNode {
    fn can_become(&self, _: &Value, new: &Value) -> bool {
        (new.is_object() && self.as_object().is_some()) || (new.is_array() && self.as_array().is_some())
    }

    fn member(&self, key: &str) -> Option<Self> {
        properties(self, key).pop()?.value()
    }

    fn set_member(&self, key: &str, value: &Value) -> Option<()> {
        match properties(self, key).pop() {
            Some(property) => property.set_value(input(value)),
            None => _ = self.as_object()?.append(key, input(value)),
        }
        Some(())
    }

    fn rename_member(&self, old: &str, new: &str) -> Option<()> {
        let spelt = Value::from(new).to_string();
        for property in properties(self, old) {
            match property.name()? {
                ObjectPropName::String(name) => name.set_raw_value(spelt.clone()),
                ObjectPropName::Word(name) => name.set_raw_value(spelt.clone()),
            }
        }
        Some(())
    }

    fn remove_member(&self, key: &str) -> Option<()> {
        properties(self, key).into_iter().for_each(CstObjectProp::remove);
        Some(())
    }

    fn item(&self, index: usize) -> Option<Self> {
        self.as_array()?.elements().into_iter().nth(index)
    }

    fn set_item(&self, index: usize, value: &Value) -> Option<()> {
        match self.item(index)?.as_string_lit() {
            Some(text) => text.replace_with(input(value)).map(drop),
            None => self.insert_item(index, value).and_then(|()| self.remove_item(index + 1)),
        }
    }

    fn insert_item(&self, index: usize, value: &Value) -> Option<()> {
        self.as_array()?.insert(index, input(value));
        Some(())
    }

    fn remove_item(&self, index: usize) -> Option<()> {
        self.item(index).map(CstNode::remove)
    }
}
