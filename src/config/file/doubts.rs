//! What an editor, a copy from a page or a deleted line leaves in a file, and nobody meant.

use super::Problem;
use super::source::Syntax;
use super::tree::{Node, Value};

const CURLY_QUOTES: [char; 7] = ['“', '”', '„', '‘', '’', '«', '»'];
const INVISIBLE: [char; 5] = ['\u{a0}', '\u{200b}', '\u{202f}', '\u{2060}', '\u{feff}'];

/// The keys that, with no value, count as absent, while an empty value means something else.
const NOT_EMPTY_WHEN_BLANK: [(&[&str], &str); 9] = [
    (&["auth", "api_keys"], "[]"),
    (&["auth", "server"], "{}"),
    (&["auth", "server", "redirect_hosts"], "[]"),
    (&["auth", "server", "metadata_documents", "hosts"], "[]"),
    (&["profiles", "*", "upstreams"], "[]"),
    (&["profiles", "*", "tools"], "[]"),
    (&["profiles", "*", "prompts"], "[]"),
    (&["profiles", "*", "resources"], "[]"),
    (&["upstreams", "*", "*", "include"], "[]"),
];

/// Each of these is valid, and is read as it stands, so it gets a warning.
pub fn doubts_about(root: &Node) -> Vec<Problem> {
    let mut doubts = Vec::new();
    visit(root, &mut Vec::new(), &mut doubts);
    doubts
}

/// The likely fix for an error of syntax on this line.
pub fn cause_of_bad_syntax(text: &str, line: &str, syntax: Syntax) -> Option<&'static str> {
    let start = text.trim_start();
    Some(match syntax {
        _ if start.starts_with("```") => {
            "remove the lines with ``` that were copied with the example"
        }
        _ if line.contains(CURLY_QUOTES) => "replace the curly quotes with plain ones",
        Syntax::Json if start.starts_with('"') => "put { and } around the whole file",
        Syntax::Yaml if line.contains('\t') => "indent with spaces; YAML allows no tabs",
        _ if text.contains('\u{a0}') => {
            "the file holds a no-break space; replace it with a plain one"
        }
        _ if line.contains('\\') => "within double quotes, write each \\ twice",
        Syntax::Yaml if line.contains("${") || line.contains(['*', '@']) => {
            "put a value in quotes if it holds ${...} or starts with * or @"
        }
        _ => return None,
    })
}

fn visit<'a>(node: &'a Node, path: &mut Vec<&'a str>, doubts: &mut Vec<Problem>) {
    match &node.value {
        Value::Null | Value::Unknown => {}
        Value::Text(text) => doubts.extend(about_text(node, text, path.last().unwrap_or(&""))),
        Value::List(items) => items.iter().for_each(|item| visit(item, path, doubts)),
        Value::Map(entries) => {
            for (key, value) in entries {
                let name = key.text().unwrap_or_default();
                doubts.extend(about_text(key, name, ""));
                path.push(name);
                if let Value::Null = value.value {
                    doubts.extend(about_blank(key, path));
                }
                visit(value, path, doubts);
                path.pop();
            }
        }
    }
}

/// No message quotes the text, which may be a secret.
fn about_text(node: &Node, text: &str, key: &str) -> Option<Problem> {
    let written = node.source.text.get(node.span.clone()).unwrap_or_default();
    let is_padded = text.trim() != text && !text.trim().contains('\n');
    let reference = written.trim_matches(['"', '\'']);
    let is_a_short_time = key == "rate" || key.ends_with("timeout") || key.ends_with("interval");
    let (message, help) = if written.starts_with(CURLY_QUOTES) && text.ends_with(CURLY_QUOTES) {
        ("curly quotes count as part of the text", "replace them with plain ones")
    } else if text.starts_with(INVISIBLE) || text.ends_with(INVISIBLE) {
        ("the text starts or ends with a no-break or zero-width space", "type it anew")
    } else if is_padded && reference.starts_with("${") && reference.ends_with('}') {
        ("the variable or file has white space around its text", "it counts as part of the value")
    } else if has_lost_a_backslash(node, written) || is_a_mangled_path(text) {
        ("a single \\ is dropped from the text", "within double quotes, write each \\ twice")
    } else if is_a_short_time && text.ends_with('M') {
        ("`M` stands for months", "write `m` for minutes, or `months` if you mean them")
    } else {
        return None;
    };
    Some(node.problem(message).help(help))
}

/// As in `"C:\Users"`, which the lenient reader of JSON takes.
fn has_lost_a_backslash(node: &Node, written: &str) -> bool {
    let is_json = node.source.text.trim_start().starts_with(['{', '/']);
    let escapes = written.split("\\\\").flat_map(|part| part.split('\\').skip(1));
    let mut unknown = escapes.filter(|rest| !rest.starts_with(|c| "\"'/bfnrtu".contains(c)));
    is_json && written.starts_with('"') && unknown.next().is_some()
}

/// As `"C:\temp"`, in which a tab follows the drive.
fn is_a_mangled_path(text: &str) -> bool {
    matches!(text.as_bytes(), [drive, b':', next, ..] if drive.is_ascii_uppercase() && next.is_ascii_control())
}

fn about_blank(key: &Node, path: &[&str]) -> Option<Problem> {
    let is_here = |pattern: &[&str]| {
        pattern.len() == path.len()
            && pattern.iter().zip(path).all(|(wanted, step)| *wanted == "*" || wanted == step)
    };
    let (_, empty) = NOT_EMPTY_WHEN_BLANK.iter().find(|(pattern, _)| is_here(pattern))?;
    let problem = key.problem(format!("`{}` has no value, so it counts as absent", path.join(".")));
    Some(problem.help(format!("write {empty} for an empty one, or remove the key")))
}
