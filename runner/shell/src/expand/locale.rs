//! The places where bash consults the locale.

use std::ffi::c_char;

use crate::error::Run;
use crate::state::Shell;
use crate::text;

unsafe extern "C" {
    fn strcoll_l(a: *const c_char, b: *const c_char, locale: libc::locale_t) -> i32;
}

impl Shell {
    pub fn locale(&self, category: &str) -> &str {
        let mut set = ["LC_ALL", category, "LANG"].into_iter().filter_map(|name| self.variables.scalar(name));
        set.find(|value| !value.is_empty()).filter(|value| *value != "POSIX").unwrap_or("C")
    }

    /// The characters of a value, as long as each is one byte.
    pub fn characters(&self, value: &str) -> Run<Vec<char>> {
        if !value.is_ascii() && self.locale("LC_CTYPE") != "C" {
            return self
                .refuse("counting or matching characters outside ASCII", "set LC_ALL=C, or use a tool");
        }
        Ok(value.chars().collect())
    }

    /// Sorts as bash sorts the matches of a glob.
    pub fn collate(&self, names: &mut [String]) -> Run<()> {
        names.sort();
        let name = self.locale("LC_COLLATE");
        if names.len() < 2 || name == "C" || name.starts_with("C.") {
            return Ok(());
        }
        // SAFETY: the strings end in a zero byte, and the locale is used only until it is freed.
        unsafe {
            let locale =
                libc::newlocale(libc::LC_COLLATE_MASK, text::to_c(name).as_ptr(), std::ptr::null_mut());
            if locale.is_null() {
                return self
                    .refuse(format!("sorting in the locale {name}, which is not available"), "set LC_ALL=C");
            }
            names.sort_by(|a, b| strcoll_l(text::to_c(a).as_ptr(), text::to_c(b).as_ptr(), locale).cmp(&0));
            libc::freelocale(locale);
        }
        Ok(())
    }
}
