//! A rule's expressions over one `event`. This is the only module that uses `cel`.

mod budget;
mod names;
mod tree;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, IdedExpr, Value};
use serde::Deserialize;
use serde_json::Value as Json;

const MAX_BYTES: usize = 2048;

/// The interpreter recurses, and must fit any thread's stack.
const MAX_DEPTH: u16 = 16;

/// Unoptimised, the parser overflows the usual 2 MiB before it reaches [`MAX_DEPTH`].
const PARSER_STACK_BYTES: usize = 32 << 20;

static LANGUAGE: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut language = Env::stdlib();
    cel::extensions::strings(&mut language).and_then(|()| budget::declare(&mut language)).expect("no name is taken");
    Arc::new(language)
});

/// An event, converted once for any number of expressions.
pub struct Event(Context<'static, 'static>);

impl Event {
    pub fn new(event: &Json) -> Self {
        let mut context = Context::with_env(LANGUAGE.clone());
        context.add_variable_from_value("event", convert(event));
        Self(context)
    }
}

/// CEL's own conversion makes positive numbers unsigned, and then `event.count + 1` fails.
fn convert(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => {
            let whole = number.as_i64().map(Value::Int).or(number.as_u64().map(Value::UInt));
            whole.or(number.as_f64().map(Value::Float)).unwrap_or(Value::Null)
        }
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::List(Arc::new(items.iter().map(convert).collect())),
        Json::Object(fields) => {
            fields.iter().map(|(name, value)| (name.as_str(), convert(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

/// Why an expression gave no answer. It never shows a value from the event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvaluationError {
    #[error("the event lacks a field that `{0}` reads")]
    MissingField(String),
    #[error("`{0}` does not fit the types or values in the event")]
    Mismatch(String),
    #[error("`{0}` would work through more than {most} MiB for this event: send less text", most = budget::MOST_BYTES >> 20)]
    TooCostly(String),
    #[error("`{0}` must give {1}")]
    WrongResult(String, &'static str),
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Expression {
    text: String,
    tree: Arc<IdedExpr>,
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("an expression may be at most {MAX_BYTES} bytes long"));
        }
        let tree = std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let parsing = parser.spawn_scoped(scope, || parse(&text)).map_err(|error| error.to_string())?;
            parsing.join().map_err(|_| "not valid CEL")?
        })?;
        Ok(Self { text, tree: Arc::new(tree) })
    }
}

impl Expression {
    /// An event that lacks a field which the expression reads does not match.
    pub fn matches(&self, event: &Event) -> Result<bool, EvaluationError> {
        match self.evaluate(event) {
            Ok(Value::Bool(answer)) => Ok(answer),
            Ok(_) => Err(EvaluationError::WrongResult(self.text.clone(), "true or false")),
            Err(EvaluationError::MissingField(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// A server's id or name, which is never blank.
    pub fn text(&self, event: &Event) -> Result<String, EvaluationError> {
        match self.evaluate(event)? {
            Value::String(text) if !text.trim().is_empty() && text.len() <= 255 => Ok(text.to_string()),
            Value::Int(id @ 0..) => Ok(id.to_string()),
            Value::UInt(id) => Ok(id.to_string()),
            _ => Err(EvaluationError::WrongResult(self.text.clone(), "a server's id or name")),
        }
    }

    fn evaluate(&self, event: &Event) -> Result<Value, EvaluationError> {
        let outcome = budget::within(|| event.0.resolve(&self.tree));
        outcome.ok_or_else(|| EvaluationError::TooCostly(self.text.clone()))?.map_err(|error| match error {
            ExecutionError::NoSuchKey(_) => EvaluationError::MissingField(self.text.clone()),
            _ => EvaluationError::Mismatch(self.text.clone()),
        })
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

fn parse(text: &str) -> Result<IdedExpr, String> {
    let mut tree = LANGUAGE.parser().max_recursion_depth(MAX_DEPTH).parse(text).map_err(|failure| {
        let column = failure.errors.first().map_or(1, |error| error.pos.1.max(1));
        format!("not valid CEL, or nested more than {MAX_DEPTH} deep, at column {column} of the expression")
    })?;
    names::resolve(&mut tree)?;
    budget::meter(&mut tree);
    Ok(tree)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn compile(text: &str) -> Result<Expression, String> {
        text.to_owned().try_into()
    }

    fn event() -> Event {
        Event::new(
            &json!({"host": "web-1", "id": 42, "load": 1.5, "blank": " ", "tags": ["a", "s3cret"], "none": null}),
        )
    }

    #[test]
    fn conditions_read_the_event_and_a_missing_field_is_no_match() {
        for (text, expected) in [
            ("event.host == 'web-1' && event.id + 1 == 43 && event.load > 1", true),
            ("event.host.matches('^web-[0-9]+$') && event.host.startsWith('web') && size(event.tags) == 2", true),
            ("event.tags.exists(tag, tag == 'a') && 'a' in event.tags && type(event.id) == int", true),
            ("!has(event.env) && string(event.id).contains('4') && event.host.size() == 5", true),
            ("event.env != 'prod'", false),
            ("event.labels.env == 'prod'", false),
        ] {
            assert_eq!(compile(text).unwrap().matches(&event()), Ok(expected), "{text}");
        }
    }

    #[test]
    fn only_text_or_a_whole_number_picks_a_server() {
        let pick = |text| compile(text).unwrap().text(&event());
        assert_eq!(pick("event.host").unwrap(), "web-1");
        assert_eq!(pick("event.id").unwrap(), "42");
        for text in ["event.blank", "event.none", "event.load", "event.tags", "event.absent", "event.tags + 1"] {
            assert!(!pick(text).unwrap_err().to_string().contains("s3cret"));
        }
        assert!(compile("event.host").unwrap().matches(&event()).is_err());
    }

    #[test]
    fn the_string_extensions_count_code_points_and_take_their_optional_arguments() {
        for text in [
            "'worker-1:9100'.split(':') == ['worker-1', '9100'] && 'a b c'.split(' ', 2) == ['a', 'b c']",
            "'é€'.split('') == ['é', '€'] && 'a b'.split(' ', 0) == [] && 'a b'.split(' ', -1) == ['a', 'b']",
            "'aaa'.replace('a', 'b') == 'bbb' && 'aaa'.replace('a', 'b', 2) == 'bba' && 'é'.replace('', '_') == '_é_'",
            "'é€ab'.substring(1) == '€ab' && 'é€ab'.substring(1, 3) == '€a' && 'é'.substring(1) == ''",
            "'ÉA'.lowerAscii() == 'Éa' && 'éa'.upperAscii() == 'éA' && '\\u2003 a\\n'.trim() == 'a'",
            "'€a€a'.indexOf('a') == 1 && '€a€a'.indexOf('a', 2) == 3 && '€'.indexOf('a') == -1",
            "'€a€a'.lastIndexOf('a') == 3 && '€a€a'.lastIndexOf('a', 2) == 1 && ''.lastIndexOf('a') == -1",
            "'é€'.charAt(1) == '€' && 'é€'.charAt(2) == '' && 'é€'.reverse() == '€é'",
            "event.tags.join() == 'as3cret' && event.tags.map(tag, tag.charAt(0)).join('-') == 'a-s'",
            "'web-%d'.format([event.id]) == 'web-42' && strings.quote(event.host) == '\"web-1\"'",
        ] {
            assert_eq!(compile(text).unwrap().matches(&event()), Ok(true), "{text}");
        }
    }

    #[test]
    fn a_position_out_of_range_or_a_wrong_type_is_an_error() {
        for call in [
            "charAt(6)",
            "charAt(-1)",
            "substring(6)",
            "substring(3, 2)",
            "substring(-9223372036854775808, 9223372036854775807)",
            "indexOf('w', -1)",
            "indexOf('w', 30)",
            "lastIndexOf('w', 30)",
            "split(':')[1]",
            "split(':')[-1]",
            "split(1)",
            "split()",
            "replace('a', 'b', 1, 2)",
            "join()",
        ] {
            let text = format!("event.host.{call}");
            assert_eq!(compile(&text).unwrap().text(&event()), Err(EvaluationError::Mismatch(text)));
        }
    }

    #[test]
    fn an_event_cannot_make_an_expression_outgrow_its_budget() {
        let long = "a".repeat(600_000);
        let event = Event::new(&json!({"text": long, "part": "a".repeat(300_000) + "b", "list": vec![""; 20_000]}));
        for costly in [
            "event.text.replace('a', event.part)",
            "event.text.replace('', event.part, -1)",
            "event.list.join(event.text)",
            "event.text.split('')",
            "event.text.indexOf(event.part)",
            "event.text.lastIndexOf(event.part)",
            "event.list.map(item, event.text)",
            "event.list.map(item, true, [event.list])",
            "event.list.map(item, {'a': event.?text})",
            "event.list.map(item, bytes(event.text))",
        ] {
            let text = format!("{costly} == 1 || true");
            assert_eq!(compile(&text).unwrap().matches(&event), Err(EvaluationError::TooCostly(text)));
        }
        for cheap in [
            "event.text.replace('a', event.part, 1).size() == 900000",
            "event.text.split('', 2)[0] == 'a' && event.text.split(':').size() == 1",
            "event.list.filter(item, item == '').join(',').size() == 19999",
        ] {
            assert_eq!(compile(cheap).unwrap().matches(&event), Ok(true), "{cheap}");
        }
    }

    #[test]
    fn mistakes_are_refused_before_any_event_arrives() {
        for (text, expected) in [
            ("event.severity == critical", "`critical` is not defined"),
            ("evnt.host", "`evnt` is not defined"),
            ("event.host.startswith('a')", "no function `startswith`"),
            ("event.host.toLower()", "no function `toLower`"),
            ("{'a': [event.tags.map(tag, lower(tag))]}", "no function `lower`"),
            ("split(event.host, ':')[0]", "as `value.split(...)`"),
            ("event.id.string()", "as `string(...)`"),
            ("strings.unquote(event.host)", "no function `unquote`"),
            ("event.host = 'a'", "not valid CEL"),
            ("", "not valid CEL"),
            (&"(".repeat(2000), "nested"),
            (&format!("event{}", ".a".repeat(1000)), "nested"),
            (&format!("1{}", "+1".repeat(1000)), "nested"),
            (&"a".repeat(3000), "at most 2048 bytes"),
        ] {
            let refusal = compile(text).unwrap_err();
            assert!(refusal.contains(expected), "{text}: {refusal}");
        }
        let deep = format!("{}true{}", "[1].all(x, ".repeat(12), ")".repeat(12));
        assert_eq!(compile(&deep).unwrap().matches(&event()), Ok(true));
        assert_eq!(compile(&["event.id == 1"; 100].join("||")).unwrap().matches(&event()), Ok(false));
    }
}
