// The server makes all HTML. These scripts keep the address up to date, and ask again for the parts that it changes.
import "./controls.js";
import "./copying.js";
import "./drafts.js"; // before forms.js, which asks what a form that is filled in would cost
import "./focus.js";
import "./following.js";
import "./forms.js";
import "./guards.js";
import "./hits.js";
import "./keys.js";
import "./list_place.js";
import "./turns.js";
import { start } from "./parts.js";

start();
