//! CEL looks names up only when it runs, so a misspelt one would make a rule that silently never matches.

use cel::common::ast::{CallExpr, Expr};
use cel::{ExecutionError, IdedExpr};
use serde_json::Value as Json;

use super::{Event, LANGUAGE, tree};

/// Refuses the functions and variables that do not exist.
pub fn resolve(tree: &mut IdedExpr) -> Result<(), String> {
    let mut refusal = None;
    tree::visit(tree, &mut |part| {
        if let Expr::Call(call) = part
            && call.func_name.starts_with(char::is_alphabetic)
            && refusal.is_none()
        {
            refusal = resolve_function(call).err();
        }
    });
    refusal.map_or(Ok(()), Err)?;
    match tree.references().variables().into_iter().find(|name| !binds(tree, name) && !is_declared(name)) {
        Some(name) => Err(format!("`{name}` is not defined; a field is `event.{name}`, and text goes in 'quotes'")),
        None => Ok(()),
    }
}

fn resolve_function(call: &mut CallExpr) -> Result<(), String> {
    let name = &call.func_name;
    // `strings.quote(text)` parses as a method of a variable `strings`.
    if let Some(Expr::Ident(prefix)) = call.target.as_ref().map(|target| &target.expr)
        && !is_declared(prefix)
        && is_declared(&format!("{prefix}.{name}('')"))
    {
        call.func_name = format!("{prefix}.{name}");
        call.target = None;
        return Ok(());
    }
    let (is_function, is_method) = (is_declared(&format!("{name}('')")), is_declared(&format!("''.{name}('')")));
    match (&call.target, is_function, is_method) {
        (_, false, false) => Err(format!("CEL has no function `{name}`")),
        (None, false, _) => Err(format!("`{name}` is called on a value, as `value.{name}(...)`")),
        (Some(_), _, false) => Err(format!("`{name}` is not called on a value, but as `{name}(...)`")),
        _ => Ok(()),
    }
}

/// The crate lists no names, so this runs `probe` and sees whether it fails for lack of one.
fn is_declared(probe: &str) -> bool {
    let outcome = LANGUAGE.parser().parse(probe).map(|tree| Event::new(&Json::Null).0.resolve(&tree));
    !matches!(outcome, Ok(Err(ExecutionError::UndeclaredReference(_))))
}

/// Whether a macro such as `exists(name, ...)` introduces the variable.
fn binds(tree: &IdedExpr, name: &str) -> bool {
    match &tree.expr {
        Expr::Comprehension(each) => {
            each.iter_var == name || binds(&each.iter_range, name) || binds(&each.loop_step, name)
        }
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).any(|part| binds(part, name)),
        Expr::List(list) => list.elements.iter().any(|element| binds(element, name)),
        Expr::Select(select) => binds(&select.operand, name),
        _ => false,
    }
}
