//! Integer arithmetic. After an error bash skips the rest of the line and carries on; here it ends the run.

use brush_parser::ast::{
    ArithmeticExpr as Expr, ArithmeticTarget as Target, BinaryOperator as Binary,
    UnaryAssignmentOperator as Step, UnaryOperator as Unary,
};

use crate::error::Run;
use crate::state::Shell;
use crate::variables::{Key, Shape};

impl Shell {
    pub fn arithmetic(&mut self, expression: &str) -> Run<i64> {
        let expression = expression.trim_ascii();
        match expression.parse::<i64>() {
            _ if expression.is_empty() => return Ok(0),
            Ok(number) if number.to_string() == expression => return Ok(number),
            _ => {}
        }
        let Ok(tree) = brush_parser::arithmetic::parse(expression) else {
            return self.refuse(
                format!("the arithmetic `{expression}`"),
                "use integers, and `10#` before leading zeros",
            );
        };
        self.descend()?;
        let value = self.evaluate(&tree, expression);
        self.call_depth -= 1;
        value
    }

    fn evaluate(&mut self, tree: &Expr, source: &str) -> Run<i64> {
        Ok(match tree {
            Expr::Literal(number) => *number,
            Expr::Reference(target) => {
                let (name, key) = self.locate(target, source)?;
                self.load(name, key)?
            }
            Expr::UnaryOp(operator, operand) => {
                let value = self.evaluate(operand, source)?;
                match operator {
                    Unary::UnaryPlus => value,
                    Unary::UnaryMinus => value.wrapping_neg(),
                    Unary::BitwiseNot => !value,
                    Unary::LogicalNot => (value == 0).into(),
                }
            }
            Expr::BinaryOp(operator, left, right) => match (operator, self.evaluate(left, source)?) {
                (Binary::LogicalAnd, 0) => 0,
                (Binary::LogicalOr, left) if left != 0 => 1,
                (_, left) => {
                    let right = self.evaluate(right, source)?;
                    self.combine(operator, left, right)?
                }
            },
            Expr::Conditional(test, then, otherwise) => {
                let chosen = if self.evaluate(test, source)? != 0 { then } else { otherwise };
                self.evaluate(chosen, source)?
            }
            Expr::Assignment(target, operand) | Expr::BinaryAssignment(_, target, operand) => {
                let (name, key) = self.locate(target, source)?;
                let value = if let Expr::BinaryAssignment(operator, ..) = tree {
                    let (old, right) = (self.load(name, key.clone())?, self.evaluate(operand, source)?);
                    self.combine(operator, old, right)?
                } else {
                    self.evaluate(operand, source)?
                };
                self.store(name, key, value.to_string(), false)?;
                value
            }
            Expr::UnaryAssignment(step, target) => {
                let (name, key) = self.locate(target, source)?;
                let old = self.load(name, key.clone())?;
                let new =
                    old.wrapping_add(if matches!(step, Step::PrefixIncrement | Step::PostfixIncrement) {
                        1
                    } else {
                        -1
                    });
                self.store(name, key, new.to_string(), false)?;
                if matches!(step, Step::PrefixIncrement | Step::PrefixDecrement) { new } else { old }
            }
        })
    }

    fn locate<'a>(&mut self, target: &'a Target, source: &str) -> Run<(&'a str, Option<Key>)> {
        let (name, index) = match target {
            Target::Variable(name) => return Ok((name, None)),
            Target::ArrayElement(name, index) => (name, index),
        };
        if self.variables.get(name).is_some_and(|array| array.shape == Shape::Associative) {
            // The key is text, so it must have come through the parser unchanged.
            let key = index.to_string();
            if !source.contains(&format!("{name}[{key}]")) {
                return self.refuse(format!("this key of `{name}` in arithmetic"), "write `${name[$key]}`");
            }
            return Ok((name, Some(Key::Name(key))));
        }
        let index = self.evaluate(index, source)?;
        Ok((name, Some(self.index_key(name, index)?)))
    }

    fn load(&mut self, name: &str, key: Option<Key>) -> Run<i64> {
        let is_element = key.is_some() && self.variables.get(name).is_some();
        match self.lookup(name, key) {
            None if self.options.nounset && !is_element => {
                self.refuse(format!("arithmetic on the unset `{name}` under `set -u`"), "set it first")
            }
            value => self.arithmetic(&value.unwrap_or_default()),
        }
    }

    fn combine(&self, operator: &Binary, left: i64, right: i64) -> Run<i64> {
        Ok(match operator {
            Binary::Divide | Binary::Modulo if right == 0 => {
                return self.refuse("a division by zero", "test the divisor first");
            }
            Binary::Power => match u32::try_from(right) {
                Ok(exponent) => left.wrapping_pow(exponent),
                Err(_) => return self.refuse("this exponent", "use a small one that is not negative"),
            },
            Binary::Multiply => left.wrapping_mul(right),
            Binary::Divide => left.wrapping_div(right),
            Binary::Modulo => left.wrapping_rem(right),
            Binary::Add => left.wrapping_add(right),
            Binary::Subtract => left.wrapping_sub(right),
            Binary::ShiftLeft => left.wrapping_shl(right as u32),
            Binary::ShiftRight => left.wrapping_shr(right as u32),
            Binary::BitwiseAnd => left & right,
            Binary::BitwiseXor => left ^ right,
            Binary::BitwiseOr => left | right,
            Binary::LessThan => (left < right).into(),
            Binary::LessThanOrEqualTo => (left <= right).into(),
            Binary::GreaterThan => (left > right).into(),
            Binary::GreaterThanOrEqualTo => (left >= right).into(),
            Binary::Equals => (left == right).into(),
            Binary::NotEquals => (left != right).into(),
            Binary::LogicalAnd | Binary::LogicalOr => (right != 0).into(),
            Binary::Comma => right,
        })
    }
}
