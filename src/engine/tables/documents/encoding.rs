//! A document as bytes: JSON, with the format version of its kind.
//!
//! A later release may add fields without raising the version. They survive a rewrite by this one.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub trait Document: Serialize + DeserializeOwned {
    /// Raise it only for a change that an earlier release would misread. That release then leaves the document alone.
    const FORMAT: u32;
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    doc: T,
}

pub fn encode<T: Document>(doc: &T) -> Bytes {
    serde_json::to_vec(&Envelope { format: T::FORMAT, doc }).expect("documents have only text keys").into()
}

pub fn decode<T: Document>(bytes: &[u8]) -> Option<T> {
    let envelope: Envelope<T> = serde_json::from_slice(bytes).ok()?;
    (envelope.format == T::FORMAT).then_some(envelope.doc)
}

/// `changed`, with the fields of `stored` that this release does not know. `known` is `stored` decoded and encoded again.
pub fn keep_unknown_fields(stored: &[u8], known: &[u8], changed: Bytes) -> Bytes {
    if stored == known {
        return changed;
    }
    let [Ok(stored), Ok(known), Ok(mut merged)] = [stored, known, &changed].map(serde_json::from_slice::<Value>) else {
        return changed;
    };
    copy_unknown(&stored, &known, &mut merged);
    merged.to_string().into()
}

fn copy_unknown(stored: &Value, known: &Value, changed: &mut Value) {
    match (stored, known, changed) {
        (Value::Object(stored), Value::Object(known), Value::Object(changed)) => {
            for (name, value) in stored {
                match (known.get(name), changed.get_mut(name)) {
                    (Some(known), Some(changed)) => copy_unknown(value, known, changed),
                    (None, None) => drop(changed.insert(name.clone(), value.clone())),
                    _ => {}
                }
            }
        }
        (Value::Array(stored), Value::Array(known), Value::Array(changed)) if stored != known => {
            // An item that did not change is found wherever it has moved. One that did is taken to be in its old place,
            // unless the item from there lives on elsewhere.
            let before = changed.clone();
            for (index, item) in changed.iter_mut().enumerate() {
                let same_place = || known.get(index).filter(|former| !before.contains(former)).map(|_| index);
                let former = match known.get(index) == Some(item) {
                    true => Some(index),
                    false => known.iter().position(|former| former == item).or_else(same_place),
                };
                if let Some((stored, known)) = former.and_then(|index| stored.get(index).zip(known.get(index))) {
                    copy_unknown(stored, known, item);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Team {
        size: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        people: Vec<Person>,
    }

    #[derive(Serialize, Deserialize)]
    struct Person {
        name: String,
    }

    impl Document for Team {
        const FORMAT: u32 = 3;
    }

    fn rewrite(doc: Value, change: impl FnOnce(&mut Team)) -> Value {
        let stored = json!({"format": 3, "doc": doc}).to_string();
        let mut team: Team = decode(stored.as_bytes()).unwrap();
        let known = encode(&team);
        change(&mut team);
        serde_json::from_slice::<Value>(&keep_unknown_fields(stored.as_bytes(), &known, encode(&team))).unwrap()["doc"]
            .take()
    }

    #[test]
    fn unknown_fields_stay_with_their_owner_and_removed_ones_stay_removed() {
        let people = json!([{"name": "a", "new": 1}, {"name": "b", "new": 2}]);
        let stored = json!({"size": 1, "note": "x", "new": {"deep": true}, "people": people});
        let renamed = rewrite(stored.clone(), |team| {
            team.size = 2;
            team.note = None;
            team.people[1].name = "c".into();
        });
        let people = json!([{"name": "a", "new": 1}, {"name": "c", "new": 2}]);
        assert_eq!(renamed, json!({"size": 2, "new": {"deep": true}, "people": people}));

        let shifted = rewrite(stored, |team| {
            team.people.remove(0);
            team.people.push(Person { name: "d".into() });
        });
        assert_eq!(shifted["people"], json!([{"name": "b", "new": 2}, {"name": "d"}]));
    }

    #[test]
    fn another_format_of_the_same_kind_is_not_read() {
        let stored = |format: u32| json!({"format": format, "doc": {"size": 1, "people": []}}).to_string();
        assert_eq!([2, 3, 4].map(|format| decode::<Team>(stored(format).as_bytes()).is_some()), [false, true, false]);
    }
}
