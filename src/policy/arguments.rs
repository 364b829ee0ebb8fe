//! Reads arguments so that no upstream can read them otherwise.
//!
//! Parsers disagree on which of two equal keys counts, and Go's ignores letter case. So a key that
//! occurs twice is refused, and so is one that a condition names in another case.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::config::Condition;
use crate::mcp::Json;

/// These bound the memory and the time that one request can take.
const VALUES_FOR_A_CONDITION: usize = 50_000;
const VALUES_FOR_A_SCHEMA: usize = 500_000;

/// Only the arguments that the condition reads. The others, however large, stay bytes.
pub(super) fn read_by(condition: &Condition, arguments: &Json) -> Result<Value, String> {
    let room = Cell::new(VALUES_FOR_A_CONDITION);
    let reader = Reader { fields: &condition.fields, words: &condition.words, room: &room };
    let members = arguments.as_object().ok_or("they are not an object, or have too many keys")?;
    let (mut seen, mut read) = (HashSet::new(), Map::new());
    for (key, value) in members.iter() {
        reader.check_key(&key, !seen.insert(key.clone()))?;
        if condition.reads(&["args", &key]) {
            read.insert(key.into(), reader.read(value)?);
        }
    }
    Ok(read.into())
}

pub(super) fn read_all(arguments: &Json) -> Result<Value, String> {
    Reader { fields: &[], words: &[], room: &Cell::new(VALUES_FOR_A_SCHEMA) }.read(arguments)
}

/// Whether every parser would read the same members.
pub fn check_unambiguous(arguments: &Json) -> Result<(), String> {
    read_all(arguments).map(drop)
}

/// An approver must not read one thing and the upstream another, so keys that differ only in letter
/// case are refused too.
pub fn check_for_approval(arguments: &Json) -> Result<(), String> {
    let arguments = read_all(arguments)?;
    let mut open = vec![&arguments];
    while let Some(value) = open.pop() {
        let mut seen = HashSet::new();
        for (key, member) in value.as_object().into_iter().flatten() {
            if !seen.insert(folded(key).collect::<String>()) {
                return Err(format!("the key `{key:.60}` could be taken for another"));
            }
            open.push(member);
        }
        open.extend(value.as_array().into_iter().flatten());
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    fields: &'a [String],
    words: &'a [String],
    /// How many more values may be read.
    room: &'a Cell<usize>,
}

impl Reader<'_> {
    fn read(self, value: &Json) -> Result<Value, String> {
        let read = self.deserialize(&mut serde_json::Deserializer::from_slice(value.bytes()));
        read.map_err(|fault| {
            let text = fault.to_string();
            text.rsplit_once(" at line ").map_or(&*text, |(text, _)| text).into()
        })
    }

    fn check_key(self, key: &str, is_repeated: bool) -> Result<(), String> {
        if is_repeated {
            return Err(format!("the key `{key:.60}` occurs twice"));
        }
        // A string that the condition only compares with does not excuse a key that is like a field.
        for known in [self.fields, self.words] {
            if let Some(word) = known.iter().find(|word| folded(word).eq(folded(key))) {
                let is_exact = known.iter().any(|word| word == key);
                return if is_exact {
                    Ok(())
                } else {
                    Err(format!("the key `{key:.60}` could be taken for `{word}`"))
                };
            }
        }
        Ok(())
    }
}

/// Without letter case, and only as far as a C string goes.
fn folded(key: &str) -> impl Iterator<Item = char> {
    let letters = key.chars().take_while(|letter| *letter != '\0');
    // Go takes the dotted capital I for an i, where Unicode adds a combining dot.
    let letters = letters.map(|letter| if letter == '\u{130}' { 'i' } else { letter });
    letters.flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let room = self.room.get().checked_sub(1);
        self.room.set(room.ok_or_else(|| de::Error::custom("they hold too many values to check"))?);
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut read = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            self.check_key(&key, read.contains_key(&key)).map_err(de::Error::custom)?;
            read.insert(key, members.next_value_seed(self)?);
        }
        Ok(read.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| elements.next_element_seed(self).transpose()).collect()
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
}
