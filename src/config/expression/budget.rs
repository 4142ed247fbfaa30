//! Keeps an event from making an expression use up the memory. `cel` has no limit of its own, and an event of 1 MiB can
//! ask `event.a.replace('', event.b)` for 250 GiB. So the parts that multiply one size by another pay before they run.

use std::cell::Cell;
use std::mem::take;

use cel::common::ast::{CallExpr, Expr, LiteralValue};
use cel::common::types::{CelBytes, CelInt, CelOptional, CelString, DYN_TYPE, Kind};
use cel::common::value::{CowVal, Val};
use cel::{Context, DeclarationError, Env, ExecutionError, IdedExpr, Value};

use super::{LANGUAGE, tree};

pub const MOST_BYTES: usize = 32 << 20;

/// About what a value takes beside its text.
const BYTES_PER_VALUE: usize = 64;

const COSTLY_METHODS: [&str; 5] = ["indexOf", "join", "lastIndexOf", "replace", "split"];

// No expression can spell these names.
const PAY_AND_CALL: &str = "@call";
const PAY_AND_KEEP: &str = "@keep";

thread_local! {
    /// `cel` takes functions that have no state. An evaluation stays on its thread.
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

type Answer<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub fn declare(language: &mut Env) -> Result<(), DeclarationError> {
    // The method's name, its value, and up to three arguments.
    for count in 2..=5 {
        let types = (0..count).map(|_| DYN_TYPE).collect();
        language.add_overload(PAY_AND_CALL, &format!("{PAY_AND_CALL}{count}"), types, pay_and_call)?;
    }
    language.add_overload(PAY_AND_KEEP, PAY_AND_KEEP, vec![DYN_TYPE], pay_and_keep)
}

/// Makes the costly methods pay, and each item that `map` and `filter` collect.
pub fn meter(tree: &mut IdedExpr) {
    tree::visit(tree, &mut |part| match part {
        Expr::Call(method) if COSTLY_METHODS.contains(&method.func_name.as_str()) => {
            let name = node(Expr::Literal(LiteralValue::String(take(&mut method.func_name).into())));
            let value = method.target.take().map(|target| *target);
            *part = call(None, PAY_AND_CALL, [name].into_iter().chain(value).chain(take(&mut method.args)).collect());
        }
        // Their loops are parsed into `@result + [item]`.
        Expr::Call(step) => {
            if let [IdedExpr { expr: Expr::Ident(result), .. }, IdedExpr { expr: Expr::List(list), .. }] =
                &mut step.args[..]
                && result.starts_with('@')
            {
                list.elements.iter_mut().for_each(|item| *item = node(call(None, PAY_AND_KEEP, vec![take(item)])));
            }
        }
        _ => {}
    });
}

/// None if the budget ran out, even where `||` or `exists` passed over the error.
pub fn within<T>(evaluate: impl FnOnce() -> T) -> Option<T> {
    SPENT.set(0);
    let outcome = evaluate();
    (SPENT.take() <= MOST_BYTES).then_some(outcome)
}

fn pay(bytes: usize) -> Result<(), ExecutionError> {
    SPENT.set(SPENT.get().saturating_add(bytes));
    if SPENT.get() > MOST_BYTES { Err(ExecutionError::function_error("budget", "used up")) } else { Ok(()) }
}

fn pay_and_keep<'b, 'v>(mut values: Vec<CowVal<'b, 'v>>) -> Answer<'b, 'v> {
    let value = values.pop().ok_or_else(|| ExecutionError::invalid_argument_count(1, 0))?;
    pay(size(value.as_ref()))?;
    Ok(value)
}

fn pay_and_call<'b, 'v>(values: Vec<CowVal<'b, 'v>>) -> Answer<'b, 'v> {
    let mut values = values.into_iter();
    let method = text(values.next().as_ref()).to_owned();
    pay(cost(&method, values.as_slice()))?;

    // The crate offers its methods only to expressions.
    let mut context = Context::with_env(LANGUAGE.clone());
    let mut variables = values.enumerate().map(|(place, value)| {
        let name = format!("v{place}");
        context.add_variable_as_val(&name, value.into_owned());
        node(Expr::Ident(name))
    });
    let tree = node(call(variables.next(), &method, variables.collect()));
    Ok(CowVal::Owned(Value::resolve_val(&tree, &context)?.into_owned()))
}

/// `values` are what the method is called on, and then its arguments. One of a wrong type fails in the method.
fn cost(method: &str, values: &[CowVal<'_, '_>]) -> usize {
    let (whole, part) = (text(values.first()), text(values.get(1)));
    let limit = values.last().and_then(|last| usize::try_from(*last.downcast_ref::<CelInt>()?.inner()).ok());
    let matches = || whole.matches(part).take(limit.unwrap_or(usize::MAX)).count();
    let (times, bytes) = match method {
        "replace" => (matches(), text(values.get(2)).len()),
        "split" => (matches(), BYTES_PER_VALUE),
        "join" => (values.first().map_or(0, |list| items(list.as_ref()).count()), part.len()),
        // A search compares at every position.
        _ => (whole.len(), part.len()),
    };
    times.saturating_mul(bytes).saturating_add(values.iter().map(|value| size(value.as_ref())).sum())
}

fn size(value: &dyn Val) -> usize {
    let content = if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len()
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.inner().map_or(0, size)
    } else {
        let map = value.as_indexer().filter(|_| value.get_type().kind() == Kind::Map);
        let under = |key| map.and_then(|map| map.get(key).ok()).map_or(0, |found| size(found.as_ref()));
        items(value).map(|item| size(item) + under(item)).sum()
    };
    BYTES_PER_VALUE + content
}

/// Those of a list, or the keys of a map.
fn items<'b, 'v>(value: &'b (dyn Val + 'v)) -> impl Iterator<Item = &'b (dyn Val + 'v)> {
    let mut items = value.as_iterable().map(|iterable| iterable.iter());
    std::iter::from_fn(move || items.as_mut()?.next())
}

fn text<'a>(value: Option<&'a CowVal<'_, '_>>) -> &'a str {
    value.and_then(|value| value.downcast_ref::<CelString>()).map_or("", |text| text.inner())
}

fn call(target: Option<IdedExpr>, name: &str, args: Vec<IdedExpr>) -> Expr {
    Expr::Call(CallExpr { func_name: name.to_owned(), target: target.map(Box::new), args })
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}
