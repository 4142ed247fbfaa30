//! Presses as a hand makes them: at a place on the screen rather than on an element, repeated, or held.

use serde_json::json;

use super::Browser;

type Point = [f64; 2];

impl Browser {
    #[track_caller]
    pub fn centre_of(&self, selector: &str) -> Point {
        let edges = format!("document.querySelector({}).getBoundingClientRect()", json!(selector));
        let centre = self.eval(&format!("(it => [it.x + it.width / 2, it.y + it.height / 2])({edges})"));
        serde_json::from_value(centre).expect("a point")
    }

    /// Shows what matches at `point`, as another window size might. What was moved before goes back to its place.
    pub fn move_to(&self, selector: &str, [x, y]: Point) {
        let rule =
            format!("{selector} {{ position: fixed; z-index: 9; left: {x}px; top: {y}px; translate: -50% -50% }}");
        let sheet = format!("(it => (it.replaceSync({}), it))(new CSSStyleSheet())", json!(rule));
        self.eval(&format!("void (document.adoptedStyleSheets = [{sheet}])"));
    }

    pub fn move_back(&self) {
        self.eval("void (document.adoptedStyleSheets = [])");
    }

    /// `nth` is 2 for the second click of a double click.
    pub fn click_at(&self, [x, y]: Point, nth: u32) {
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": nth});
            self.devtools("Input.dispatchMouseEvent", event);
        }
    }

    /// Returns once the page has had the click that the tap becomes.
    pub fn tap_at(&self, [x, y]: Point) {
        self.eval("(window.tapped = false, addEventListener('click', () => window.tapped = true, {capture: true}))");
        self.devtools("Input.dispatchTouchEvent", json!({"type": "touchStart", "touchPoints": [{"x": x, "y": y}]}));
        self.devtools("Input.dispatchTouchEvent", json!({"type": "touchEnd", "touchPoints": []}));
        self.wait_until("the tap to arrive", || self.eval("window.tapped") == true);
    }

    /// Enter goes down and stays so, repeating. With `is_down`, it was down already.
    pub fn hold_enter(&self, is_down: bool) {
        for repeats in [is_down, true, true, true] {
            let key = json!({
                "type": "keyDown", "key": "Enter", "code": "Enter", "text": "\r", "windowsVirtualKeyCode": 13,
                "autoRepeat": repeats,
            });
            self.devtools("Input.dispatchKeyEvent", key);
        }
    }

    /// No timer of the page fires during `presses`, so to the page they follow at once, however slow the machine is.
    pub fn at_once(&self, presses: impl FnOnce()) {
        self.eval(
            "((set, clear, due) => {
                let stopped = true;
                window.setTimeout = (run, ms) => {
                    const id = set(() => stopped ? due.set(id, run) : run(), ms);
                    return id;
                };
                window.clearTimeout = id => (due.delete(id), clear(id));
                window.goOn = () => {
                    [stopped, window.setTimeout, window.clearTimeout] = [false, set, clear];
                    for (const run of due.values()) run();
                };
            })(window.setTimeout, window.clearTimeout, new Map())",
        );
        presses();
        self.eval("window.goOn()");
    }
}
