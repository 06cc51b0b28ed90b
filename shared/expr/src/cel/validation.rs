//! The rules of `x-kubernetes-validations`: CEL with optionals, and the libraries of `kubernetes`.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use cel_interpreter::common::ast::{EntryExpr, Expr};
use cel_interpreter::common::types::{
    CelBool, CelBytes, CelDouble, CelDuration, CelList, CelMap, CelMapKey, CelOptional,
    CelTimestamp,
};
use cel_interpreter::common::value::Val;
use cel_interpreter::{Context, Env, ExecutionError, IdedExpr, extensions};
use serde_json::Value;

use super::{
    Bindings, PARSER_STACK, STACK_FOR_VALUES, STACK_PER_LEVEL, json, kubernetes, meter,
    syntax_error, without_values,
};
use crate::budget::Budget;
use crate::{CompileError, EvalError, MAX_DEPTH, MAX_LENGTH, Wanted};

const LONGEST_RULE: usize = 4 * MAX_LENGTH;
const NAMESPACES: [&str; 3] = ["optional", "sets", "strings"];

static EXTENDED: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    // What fails to be added is missing later, and then its rule is reported as unchecked.
    _ = env.add_extension(extensions::strings);
    _ = env.add_extension(extensions::lists);
    Arc::new(env)
});

thread_local! {
    /// Installing the functions takes longer than most rules do.
    static FUNCTIONS: Result<(Context<'static, 'static>, meter::Meter), EvalError> = {
        let mut context = Context::with_env(Arc::clone(&EXTENDED));
        kubernetes::install(&mut context);
        meter::Meter::install(&mut context, &Budget::default()).map(|meter| (context, meter))
    };
}

/// A value with the types that its schema gives it.
pub enum Typed<'a> {
    Json(&'a Value),
    Double(f64),
    /// In RFC 3339.
    Time(String),
    Nanoseconds(i64),
    Base64(&'a str),
    List(Vec<Self>),
    Map(Vec<(String, Self)>),
}

/// The `self` of some rules.
pub struct Subject<'a>(Result<Box<dyn Val + 'a>, EvalError>);

impl<'a> Subject<'a> {
    pub fn new(value: Typed<'a>) -> Self {
        Self(Self::convert(value))
    }

    fn convert(value: Typed<'a>) -> Result<Box<dyn Val + 'a>, EvalError> {
        let malformed = || EvalError::Cel("a value does not have its format".into());
        Ok(match value {
            Typed::Json(json) => json::to_cel(json, &[], 0)?,
            Typed::Double(number) => Box::new(CelDouble::from(number)),
            Typed::Time(text) => Box::new(CelTimestamp::from(
                chrono::DateTime::parse_from_rfc3339(&text).map_err(|_| malformed())?,
            )),
            Typed::Nanoseconds(count) => {
                Box::new(CelDuration::from(chrono::Duration::nanoseconds(count)))
            }
            Typed::Base64(text) => {
                Box::new(CelBytes::from(BASE64_STANDARD.decode(text).map_err(|_| malformed())?))
            }
            Typed::List(items) => Box::new(CelList::from(
                items.into_iter().map(Self::convert).collect::<Result<Vec<_>, _>>()?,
            )),
            Typed::Map(fields) => {
                let entry =
                    |(key, value): (String, _)| Ok((CelMapKey::from(key), Self::convert(value)?));
                Box::new(CelMap::from(
                    fields.into_iter().map(entry).collect::<Result<HashMap<_, _>, _>>()?,
                ))
            }
        })
    }
}

#[derive(Debug)]
pub struct Validation {
    metered: IdedExpr,
    depth: usize,
    reads_old_self: bool,
    wanted: Wanted,
}

impl Validation {
    pub fn compile(source: &str) -> Result<Self, CompileError> {
        if source.len() > LONGEST_RULE {
            return Err(CompileError::Cel(format!("it is over {LONGEST_RULE} bytes long")));
        }
        stacker::grow(PARSER_STACK, || {
            let mut expression = catch_unwind(|| EXTENDED.parser().parse(source))
                .map_err(|_| CompileError::Cel("it cannot be parsed".into()))?
                .map_err(syntax_error)?;
            let mut rule = Self {
                metered: IdedExpr::default(),
                depth: 0,
                reads_old_self: false,
                wanted: Wanted::default(),
            };
            rule.prepare(&mut expression, 1)?;
            rule.wanted = Wanted::by(&expression, "self");
            meter::instrument(&mut expression);
            Ok(Self { metered: expression, ..rule })
        })
    }

    /// Measures the expression, and gives calls the names under which the meter lets them through.
    fn prepare(&mut self, expression: &mut IdedExpr, depth: usize) -> Result<(), CompileError> {
        if depth > 4 * MAX_DEPTH {
            return Err(CompileError::Cel("it nests too deeply".into()));
        }
        self.depth = self.depth.max(depth);
        let parts: Vec<&mut IdedExpr> = match &mut expression.expr {
            Expr::Ident(name) => {
                // With a leading dot, a name is looked for in the outermost scope alone.
                if matches!(name.as_str(), ".self" | ".oldSelf") {
                    name.remove(0);
                }
                self.reads_old_self |= name == "oldSelf";
                Vec::new()
            }
            Expr::Select(select) => vec![&mut select.operand],
            Expr::List(list) => list.elements.iter_mut().collect(),
            Expr::Map(map) => (map.entries.iter_mut())
                .flat_map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                    EntryExpr::StructField(_) => Vec::new(),
                })
                .collect(),
            Expr::Call(call) => {
                if let Some(Expr::Ident(space)) = call.target.as_ref().map(|it| &it.expr)
                    && NAMESPACES.contains(&space.as_str())
                {
                    (call.func_name, call.target) = (format!("{space}.{}", call.func_name), None);
                } else if call.func_name == "matches" {
                    call.func_name = kubernetes::MATCHES.into();
                }
                call.target.as_deref_mut().into_iter().chain(&mut call.args).collect()
            }
            Expr::Comprehension(each) => vec![
                &mut each.iter_range,
                &mut each.accu_init,
                &mut each.loop_cond,
                &mut each.loop_step,
                &mut each.result,
            ],
            Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
        };
        parts.into_iter().try_for_each(|part| self.prepare(part, depth + 1))
    }

    pub fn reads_old_self(&self) -> bool {
        self.reads_old_self
    }

    /// What a [`Subject`] must have for this rule.
    pub fn wanted(&self) -> &Wanted {
        &self.wanted
    }

    /// As on a create, when `oldSelf` is an empty optional. An error that the server would meet too
    /// breaks the rule; `Err` is for those that may be ours alone.
    pub fn holds(&self, subject: &Subject) -> Result<bool, EvalError> {
        let stack = STACK_FOR_VALUES + self.depth * STACK_PER_LEVEL;
        stacker::maybe_grow(stack, stack, || {
            let run = || {
                FUNCTIONS.with(|functions| {
                    let (context, meter) = functions.as_ref().map_err(Clone::clone)?;
                    self.run(subject, context, meter)
                })
            };
            catch_unwind(AssertUnwindSafe(run))
                .unwrap_or_else(|_| Err(EvalError::Cel("the CEL interpreter failed".into())))
        })
    }

    fn run(
        &self,
        subject: &Subject,
        functions: &Context,
        meter: &meter::Meter,
    ) -> Result<bool, EvalError> {
        let nothing = CelOptional::none();
        let bindings = Bindings(vec![
            ("self", subject.0.as_deref().map_err(Clone::clone)?),
            ("oldSelf", &nothing),
        ]);
        let mut context = functions.new_inner_scope();
        context.set_variable_resolver(&bindings);
        meter.restart();
        let result = cel_interpreter::Value::resolve_val(&self.metered, &context);
        meter.check()?;
        let result = match result {
            Ok(result) => result,
            Err(error) if is_the_values_fault(&error) => return Ok(false),
            Err(ExecutionError::UndeclaredReference(name)) => {
                return Err(EvalError::Cel(format!("purser lacks `{name}`")));
            }
            Err(other) => return Err(without_values(other)),
        };
        result
            .downcast_ref::<CelBool>()
            .map(|it| *it.inner())
            .ok_or(EvalError::NotBool("something else"))
    }
}

fn is_the_values_fault(error: &ExecutionError) -> bool {
    use ExecutionError::*;
    match error {
        FunctionError { function, .. } => {
            ["int", "uint", "double", "timestamp"].contains(&function.as_str())
        }
        other => matches!(
            other,
            NoSuchKey(_)
                | IndexOutOfBounds(_)
                | DivisionByZero(_)
                | RemainderByZero(_)
                | Overflow(..)
        ),
    }
}
