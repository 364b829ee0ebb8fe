//! The table in `docs/bounds.md` says what the configuration does.

use std::collections::BTreeMap;

use super::*;

const PAGE: &str = include_str!("../../../docs/bounds.md");

#[tokio::test]
async fn the_table_has_each_key_whose_default_is_an_amount_and_no_key_that_is_unknown() {
    let schema = Folder::new().run(&["schema"]).await.json();
    let mut defaults = BTreeMap::new();
    collect_defaults(&schema, &schema, "", &mut defaults);

    let rows: BTreeMap<_, _> = rows().map(|[_, default, key]| (key, amount(default))).collect();
    for (key, default) in &rows {
        assert_eq!(defaults.get(*key), Some(default), "{key}");
    }
    for (key, default) in &defaults {
        let is_a_bound = default.is_some() || key.starts_with("bounds.");
        assert!(!is_a_bound || rows.contains_key(&**key), "{key} is not in the table");
    }
}

#[tokio::test]
async fn with_little_memory_the_marked_defaults_shrink_and_what_is_written_stays() {
    let bounds = json!({"memory": "2GiB", "client_connections": 77});
    let gateway = watched(json!({"upstreams": {}, "bounds": bounds})).await;
    assert_eq!(gauge(&gateway, "client_connections_limit").await, 77);
    for (key, metric) in [
        ("requests", "requests_in_flight_limit"),
        ("listen_streams", "listen_streams_limit"),
        ("sessions", "sessions_limit"),
        ("buffered_bytes", "buffered_limit_bytes"),
        ("resume_buffer", "resume_buffer_limit_bytes"),
        ("upstream_connections", "upstream_connections_limit"),
    ] {
        let [limit, default, _] = rows().find(|row| row[2] == format!("bounds.{key}")).unwrap();
        let expected = amount(default).unwrap() / if limit.contains('†') { 2 } else { 1 };
        assert_eq!(gauge(&gateway, metric).await, expected, "{key}");
    }
}

/// The limit, its default and its key, of each row that has a key.
fn rows() -> impl Iterator<Item = [&'static str; 3]> {
    PAGE.lines().filter_map(|line| {
        let mut cells = line.strip_prefix('|')?.split('|').map(str::trim);
        let (limit, default) = (cells.next()?, cells.next()?.trim_matches('`'));
        Some([limit, default, cells.next()?.strip_prefix('`')?.trim_end_matches('`')])
    })
}

/// A number, bytes or seconds.
fn amount(text: &str) -> Option<u64> {
    let seconds = || Some(humantime::parse_duration(text).ok()?.as_secs());
    seconds().or_else(|| Some(text.parse::<bytesize::ByteSize>().ok()?.0))
}

/// Every key under `schema` by its path, with `*` for a name of the user's.
fn collect_defaults(
    root: &Value,
    schema: &Value,
    path: &str,
    defaults: &mut BTreeMap<String, Option<u64>>,
) {
    let named = schema["$ref"].as_str().and_then(|to| root.pointer(&to[1..]));
    let choices = schema["anyOf"].as_array().into_iter().flatten();
    for inner in choices.chain(named).chain(schema.get("items")) {
        collect_defaults(root, inner, path, defaults);
    }
    if let Some(entry) = schema.get("additionalProperties") {
        collect_defaults(root, entry, &format!("{path}*."), defaults);
    }
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        let default = &inner["default"];
        defaults
            .insert(format!("{path}{key}"), default.as_u64().or(default.as_str().and_then(amount)));
        collect_defaults(root, inner, &format!("{path}{key}."), defaults);
    }
}
