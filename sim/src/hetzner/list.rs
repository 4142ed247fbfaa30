//! Sorting and paging, as every Hetzner list does them.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::invalid;
use crate::wire::{Answer, Call, Reply, page};

/// A field's value for sorting: a number or a text.
pub type Key<'a> = (u128, &'a str);

/// Applies each `sort=field[:asc|:desc]`. `key` is asked only for the listed fields.
pub fn sort<'a, T>(
    call: &Call,
    items: &mut [&'a T],
    fields: &[&str],
    key: impl Fn(&'a T, &str) -> Key<'a>,
) -> Answer<()> {
    // Stable sorts, from the least significant field.
    for order in call.parameters("sort").into_iter().rev() {
        match order.split_once(':').unwrap_or((order, "asc")) {
            (field, "asc") if fields.contains(&field) => items.sort_by_key(|item| key(item, field)),
            (field, "desc") if fields.contains(&field) => items.sort_by_key(|item| Reverse(key(item, field))),
            _ => return Err(invalid("sort", "not a sortable field")),
        }
    }
    Ok(())
}

pub fn paged<T>(call: &Call, name: &str, items: &[&T], render: impl Fn(&T) -> Value) -> Answer {
    let number = call.count("page", 1).map_err(|reason| invalid("page", &reason))?;
    let size = call.count("per_page", 25).map_err(|reason| invalid("per_page", &reason))?.min(50);
    let last = items.len().div_ceil(size).max(1);
    let mut body = json!({"meta": {"pagination": {
        "page": number,
        "per_page": size,
        "previous_page": (number > 1).then(|| number - 1),
        "next_page": (number < last).then(|| number + 1),
        "last_page": last,
        "total_entries": items.len(),
    }}});
    body[name] = page(items, number, size).iter().map(|item| render(item)).collect();
    Ok(Reply::json(200, body))
}
