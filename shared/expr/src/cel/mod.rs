//! Standard CEL over JSON values. The interpreter has no type checker and no limit on cost, so
//! a parsed expression is first checked (`check`, `types`), then rewritten to pay as it runs (`meter`).

mod check;
mod json;
mod kubernetes;
mod meter;
mod reads;
mod text;
mod types;
mod validation;
mod wanted;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, OnceLock};

use cel_interpreter::common::ast::{Expr, LiteralValue};
use cel_interpreter::common::value::{CowVal, Val};
use cel_interpreter::context::VariableResolver;
use cel_interpreter::{Context, Env, ExecutionError, IdedExpr, ParseErrors};
use serde_json::Value;

pub use self::text::Pattern;
pub use self::types::Type;
pub use self::validation::{Subject, Typed, Validation};
use crate::budget::Budget;
use crate::error::excerpt;
use crate::secrets::Reach;
use crate::{CompileError, EvalError, OBJECT, Wanted};

/// The parser recurses once per operator of a chain. Only the pages it touches cost memory.
const PARSER_STACK: usize = 256 << 20;
/// Stack for one level of an expression, and for walking a value. Sized for unoptimised builds.
const STACK_PER_LEVEL: usize = 128 << 10;
const STACK_FOR_VALUES: usize = 512 << 10;

const QUOTED_KEY_LENGTH: usize = 64;

static STANDARD: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(Env::stdlib().with_optional_support(false)));

/// A named JSON value, converted for the interpreter when first read.
pub(crate) struct Variable<'a> {
    name: &'static str,
    json: &'a Value,
    /// The fields whose text is taken for a timestamp.
    times: &'static [&'static str],
    converted: OnceLock<Result<Box<dyn Val + 'a>, EvalError>>,
}

impl<'a> Variable<'a> {
    pub(crate) fn new(name: &'static str, json: &'a Value) -> Self {
        Self { name, json, times: &[], converted: OnceLock::new() }
    }

    pub(crate) fn with_times(name: &'static str, json: &'a Value) -> Self {
        Self { times: &["startTime", "endTime"], ..Self::new(name, json) }
    }

    pub(crate) fn json(&self) -> &'a Value {
        self.json
    }

    fn converted(&self) -> Result<&(dyn Val + 'a), EvalError> {
        self.converted
            .get_or_init(|| json::to_cel(self.json, self.times, 0))
            .as_deref()
            .map_err(Clone::clone)
    }
}

struct Bindings<'a>(Vec<(&'static str, &'a dyn Val)>);

impl VariableResolver for Bindings<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        self.0.iter().find(|(name, _)| *name == variable).map(|(_, value)| CowVal::Borrowed(*value))
    }
}

#[derive(Debug)]
pub(crate) struct Program {
    metered: IdedExpr,
    depth: usize,
    reach: Reach,
    written_keys: BTreeSet<String>,
    /// Of the variable `object`.
    pub(crate) wanted: Wanted,
}

impl Program {
    /// Compiles `source` for an environment that has exactly these variables.
    pub(crate) fn compile(source: &str, variables: &[&str]) -> Result<Self, CompileError> {
        Self::compile_and(source, variables, |_| Ok(()))
    }

    /// Also refuses what the types show could never work.
    pub(crate) fn compile_typed(
        source: &str,
        variables: &[(&'static str, Type)],
        result: Type,
    ) -> Result<Self, CompileError> {
        let names = Vec::from_iter(variables.iter().map(|(name, _)| *name));
        Self::compile_and(source, &names, |it| {
            types::infer(it, &mut variables.to_vec())?.require(result)
        })
    }

    fn compile_and(
        source: &str,
        variables: &[&str],
        inspect: impl Fn(&IdedExpr) -> Result<(), CompileError>,
    ) -> Result<Self, CompileError> {
        stacker::grow(PARSER_STACK, || {
            let mut expression = catch_unwind(|| STANDARD.parser().parse(source))
                .map_err(|_| CompileError::Cel("it cannot be parsed".into()))?
                .map_err(syntax_error)?;
            let depth = check::check(&expression, variables)?;
            inspect(&expression)?;
            let (reach, mut written_keys) = (reads::reach(&expression), BTreeSet::new());
            reads::add_written_keys(&expression, &mut written_keys);
            let wanted = Wanted::by(&expression, OBJECT);
            meter::instrument(&mut expression);
            Ok(Self { metered: expression, depth, reach, written_keys, wanted })
        })
    }

    pub(crate) fn could_read_secret_data(&self) -> bool {
        self.reach != Reach::Harmless
    }

    /// A missing key that the expression does not spell out is one of the object's values.
    pub(crate) fn hide_computed_key(&self, error: EvalError) -> EvalError {
        match error {
            EvalError::NoSuchKey(key) if !self.written_keys.contains(&key) => {
                EvalError::NoSuchComputedKey
            }
            other => other,
        }
    }

    pub(crate) fn is_never_bool(&self) -> bool {
        match &self.metered.expr {
            Expr::Literal(literal) => !matches!(literal, LiteralValue::Boolean(_)),
            Expr::List(_) | Expr::Map(_) => true,
            Expr::Call(call) => check::never_gives_bool(&call.func_name),
            Expr::Comprehension(each) => matches!(each.accu_init.expr, Expr::List(_)),
            _ => false,
        }
    }

    pub(crate) fn evaluate(
        &self,
        variables: &[&Variable<'_>],
        budget: &Budget,
    ) -> Result<Value, EvalError> {
        let stack = STACK_FOR_VALUES + self.depth * STACK_PER_LEVEL;
        stacker::maybe_grow(stack, stack, || {
            catch_unwind(AssertUnwindSafe(|| self.run(variables, budget)))
                .unwrap_or_else(|_| Err(EvalError::Cel("the CEL interpreter failed".into())))
        })
    }

    fn run(&self, variables: &[&Variable<'_>], budget: &Budget) -> Result<Value, EvalError> {
        let mut bindings = Bindings(Vec::new());
        for variable in variables {
            bindings.0.push((variable.name, variable.converted()?));
        }
        let mut context = Context::with_env(Arc::clone(&STANDARD));
        context.set_variable_resolver(&bindings);
        let meter = meter::Meter::install(&mut context, budget)?;
        let result = cel_interpreter::Value::resolve_val(&self.metered, &context);
        // `||` and `exists` can swallow the error that reports an empty budget.
        meter.check()?;
        let result = result.map_err(without_values)?;
        meter.pay_for(&*result)?;
        json::from_cel(&*result)
    }
}

fn syntax_error(errors: ParseErrors) -> CompileError {
    CompileError::Cel(errors.errors.first().map_or_else(
        || "it cannot be parsed".into(),
        |error| {
            format!("line {}, column {}: {}", error.pos.0, error.pos.1, excerpt(&error.msg, 200))
        },
    ))
}

/// The interpreter's own messages print whole operands, which may be large or confidential.
fn without_values(error: ExecutionError) -> EvalError {
    EvalError::Cel(match error {
        ExecutionError::NoSuchKey(key) => {
            return EvalError::NoSuchKey(excerpt(&key, QUOTED_KEY_LENGTH));
        }
        ExecutionError::IndexOutOfBounds(_) => return EvalError::OutOfRange,
        ExecutionError::NoSuchOverload(overload) => overload.to_string(),
        ExecutionError::UnexpectedType { got, want } => {
            // The type may be followed by the value.
            let got = got.split(['(', '{', '[', '"', ' ']).next().unwrap_or_default();
            format!("expected {}, found {}", excerpt(&want, 40), excerpt(got, 40))
        }
        ExecutionError::UnsupportedBinaryOperator(operator, left, right) => {
            format!("cannot {operator} {} and {}", left.type_of(), right.type_of())
        }
        ExecutionError::ValuesNotComparable(left, right) => {
            format!("cannot compare {} with {}", left.type_of(), right.type_of())
        }
        ExecutionError::FunctionError { function, .. } => {
            format!("{function}() cannot take the value it was given")
        }
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
            "division by zero".into()
        }
        ExecutionError::Overflow(operator, ..) => format!("overflow in `{operator}`"),
        ExecutionError::DuplicateKey(_) => "a map has the same key twice".into(),
        _ => "an operation does not apply to the types it was given".into(),
    })
}
