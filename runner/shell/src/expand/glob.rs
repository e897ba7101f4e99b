//! Pathname expansion.

use super::pattern::Pattern;
use super::{Unit, join};
use crate::error::{OrFail, Run, is_about_a_name};
use crate::state::Shell;
use crate::text;

impl Shell {
    pub(super) async fn glob(&self, field: &[Unit]) -> Run<Vec<String>> {
        let components = || field.split(|unit| unit.char() == Some('/'));
        if self.options.noglob
            || !field.iter().any(|unit| matches!(unit.active(), Some('*' | '?' | '[')))
            || !components().any(|component| Pattern::new(component).has_wildcards())
        {
            return Ok(vec![join(field)]);
        }
        let (mut paths, mut all_exist) = (vec![String::new()], false);
        for (i, component) in components().enumerate() {
            if i > 0 {
                paths.iter_mut().for_each(|path| path.push('/'));
            }
            all_exist = Pattern::new(component).has_wildcards();
            if all_exist {
                let found: Run<Vec<_>> =
                    paths.iter().map(|folder| self.matches_in(folder, component)).collect();
                paths = found?.concat();
            } else {
                paths.iter_mut().for_each(|path| *path += &join(component));
            }
        }
        let mut found = vec![];
        for path in paths {
            if all_exist
                || self.metadata(&path)?.is_some()
                || !path.ends_with('/') && self.path(&path).is_symlink()
            {
                found.push(path);
            }
        }
        self.collate(&mut found)?;
        if found.is_empty() && self.options.failglob {
            return self.refuse(format!("`{}`, which matches nothing", join(field)), "correct the pattern");
        }
        if found.is_empty() && !self.options.nullglob {
            found.push(join(field));
        }
        Ok(found)
    }

    fn matches_in(&self, folder: &str, component: &[Unit]) -> Run<Vec<String>> {
        let names = match self.shared.files.list(&self.path(folder)) {
            Err(error) if is_about_a_name(&error) => vec![],
            names => names.or_fail(format_args!("list {}", self.path(folder).display()))?,
        };
        let shows_hidden = self.options.dotglob || join(component).starts_with('.');
        let mut found = vec![];
        for name in names.iter().map(text::from_os) {
            if (shows_hidden || !name.starts_with('.')) && self.matches(component, &name)? {
                found.push(format!("{folder}{name}"));
            }
        }
        Ok(found)
    }
}
