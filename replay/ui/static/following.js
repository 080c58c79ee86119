// With no turn in its address, a page shows a growing run's newest turn. It is to stay there when the run ends.
import { setFields } from "./address.js";

if (document.querySelector("#head[data-poll]")) setFields({ watched: "1" });
