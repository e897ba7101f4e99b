//! Integer arithmetic. After an error bash skips the rest of the line and carries on; here it ends the run.

use crate::error::Run;
use crate::state::Shell;
use crate::syntax::arithmetic::{self, Expression, Target};
use crate::variables::{Key, Shape};

impl Shell {
    pub fn arithmetic(&mut self, expression: &str) -> Run<i64> {
        let expression = expression.trim_ascii();
        match expression.parse::<i64>() {
            _ if expression.is_empty() => Ok(0),
            Ok(number) if number.to_string() == expression => Ok(number),
            _ => self.evaluate(&arithmetic::parse(expression, self.line)?),
        }
    }

    fn evaluate(&mut self, tree: &Expression) -> Run<i64> {
        self.enter()?;
        let value = self.value_of(tree);
        self.depth -= 1;
        value
    }

    fn value_of(&mut self, tree: &Expression) -> Run<i64> {
        Ok(match tree {
            Expression::Number(number) => *number,
            Expression::Variable(target) => {
                let key = self.locate(target)?;
                self.load(target.name, key)?
            }
            Expression::Unary(sign, operand) => match (sign, self.evaluate(operand)?) {
                ('-', value) => value.wrapping_neg(),
                ('~', value) => !value,
                ('!', value) => (value == 0).into(),
                (_, value) => value,
            },
            Expression::Chain(first, links) => {
                let mut left = self.evaluate(first)?;
                for (operator, right) in links {
                    left = match (*operator, left) {
                        ("&&", 0) => 0,
                        ("||", left) if left != 0 => 1,
                        _ => self.evaluate(right).and_then(|right| self.combine(operator, left, right))?,
                    };
                }
                left
            }
            Expression::Choice(parts) => {
                let [test, then, otherwise] = &**parts;
                let chosen = if self.evaluate(test)? != 0 { then } else { otherwise };
                self.evaluate(chosen)?
            }
            Expression::Assignment(target, operator, operand) => {
                let key = self.locate(target)?;
                let value = if let Some(operator) = operator {
                    let (old, right) = (self.load(target.name, key.clone())?, self.evaluate(operand)?);
                    self.combine(operator, old, right)?
                } else {
                    self.evaluate(operand)?
                };
                self.store(target.name, key, value.to_string(), false)?;
                value
            }
            Expression::Step { target, by, gives_old } => {
                let key = self.locate(target)?;
                let old = self.load(target.name, key.clone())?;
                let new = old.wrapping_add(*by);
                self.store(target.name, key, new.to_string(), false)?;
                if *gives_old { old } else { new }
            }
        })
    }

    fn locate(&mut self, &Target { name, subscript }: &Target) -> Run<Option<Key>> {
        let Some(subscript) = subscript else { return Ok(None) };
        // Bash would expand these once more.
        if subscript.contains(['$', '`', '"', '\'', '\\', '[', '~'])
            && self.variables.get(name).is_some_and(|array| array.shape == Shape::Associative)
        {
            return self.refuse(format!("this key of `{name}` in arithmetic"), "write `${name[$key]}`");
        }
        self.key(name, subscript).map(Some)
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

    fn combine(&self, operator: &str, left: i64, right: i64) -> Run<i64> {
        Ok(match operator {
            "/" | "%" if right == 0 => return self.refuse("a division by zero", "test the divisor first"),
            "**" => match u32::try_from(right) {
                Ok(exponent) => left.wrapping_pow(exponent),
                Err(_) => return self.refuse("this exponent", "use a small one that is not negative"),
            },
            "*" => left.wrapping_mul(right),
            "/" => left.wrapping_div(right),
            "%" => left.wrapping_rem(right),
            "+" => left.wrapping_add(right),
            "-" => left.wrapping_sub(right),
            "<<" => left.wrapping_shl(right as u32),
            ">>" => left.wrapping_shr(right as u32),
            "&" => left & right,
            "^" => left ^ right,
            "|" => left | right,
            "<" => (left < right).into(),
            "<=" => (left <= right).into(),
            ">" => (left > right).into(),
            ">=" => (left >= right).into(),
            "==" => (left == right).into(),
            "!=" => (left != right).into(),
            "&&" | "||" => (right != 0).into(),
            "," => right,
            _ => unreachable!("the parser knows no other operator"),
        })
    }
}
