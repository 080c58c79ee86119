"""`spiral` on made-up, model-labelled variants of each kind of loop, and of the honest work that looks like it.

They were written with no sight of the guard, and the manual gives their first score, so keep them as they are. Each
kind has two variants, and one or two lookalikes on the other side of the line.
"""

import base64
import hashlib
import json
import struct
import uuid
import zlib
from pathlib import Path

import pytest

import replay

from harness import ROOT

CASES = []


def case(kind, why, acts_by=None):
    """Register a function that returns a Run. A loop has the turn by which the guard must act, counted from 1."""

    def register(build):
        CASES.append(pytest.param(build, acts_by, why, id=f"{kind}-{build.__name__}"))
        return build

    return register


def digest(*seed):
    return hashlib.sha256(repr(seed).encode()).digest()


def hex_id(length, *seed):
    return digest(*seed).hex()[:length]


def word_id(length, *seed):
    return base64.b32encode(digest(*seed)).decode()[:length]


def uuid_id(*seed):
    return str(uuid.UUID(bytes=digest(*seed)[:16], version=4))


def number(low, high, *seed):
    return low + int(hex_id(8, *seed), 16) % (high - low + 1)


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Blocks(list):
    """A tool result made of content blocks, as opposed to a JSON array."""


def picture(caption, seed):
    """A caption and a valid 8x8 grey PNG whose pixels depend on the seed."""

    def chunk(tag, body):
        return struct.pack(">I", len(body)) + tag + body + struct.pack(">I", zlib.crc32(tag + body))

    rows = b"".join(b"\0" + digest(seed, row)[:8] for row in range(8))
    png = (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, 8, 0, 0, 0, 0))
        + chunk(b"IDAT", zlib.compress(rows, 0))
        + chunk(b"IEND", b"")
    )
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(png).decode()}
    return Blocks([{"type": "text", "text": caption}, {"type": "image", "source": source}])


class Transcript:
    """A message list with tool_use blocks, or with OpenAI's tool_calls (which have no error flag)."""

    def __init__(self, task, openai=False):
        self.openai = openai
        self.messages = [{"role": "user", "content": task}]

    def user(self, text):
        self.messages.append({"role": "user", "content": text})
        return self

    def say(self, text, thinking=None):
        blocks = [{"type": "thinking", "thinking": thinking, "signature": word_id(40, thinking)}] if thinking else []
        blocks += [{"type": "text", "text": text}] if text else []
        self.messages.append({"role": "assistant", "content": text if self.openai else blocks})
        return self

    def call(self, name, arguments, result, error=False, text=None):
        return self.batch([(name, arguments, result, error)], text)

    def batch(self, calls, text=None):
        """Add one turn of (name, arguments, result, error) calls, and their results."""
        uses, results = [], []
        for index, (name, arguments, result, error) in enumerate(calls):
            key = ("call_" if self.openai else "toolu_") + word_id(20, len(self.messages), index)
            content = result if isinstance(result, Blocks) else as_text(result)
            if self.openai:
                function = {"name": name, "arguments": as_text(arguments)}
                uses.append({"id": key, "type": "function", "function": function})
                results.append({"role": "tool", "tool_call_id": key, "content": content})
            else:
                flag = {"is_error": True} if error else {}
                uses.append({"type": "tool_use", "id": key, "name": name, "input": arguments})
                results.append({"type": "tool_result", "tool_use_id": key, "content": content, **flag})
        if self.openai:
            self.messages += [{"role": "assistant", "content": text, "tool_calls": uses}, *results]
        else:
            lead = [{"type": "text", "text": text}] if text else []
            self.messages += [{"role": "assistant", "content": lead + uses}, {"role": "user", "content": results}]
        return self


TOWNS = ["Aveiro", "Bergen", "Cork", "Delft", "Evora", "Fulda", "Ghent", "Hamar", "Izola", "Jena", "Kotor", "Lund"]
PEOPLE = ["Okafor", "Lindqvist", "Moreau", "Tanaka", "Haddad", "Novak", "Silva", "Byrne", "Kaya", "Rossi"]


# Noise in the result hides a repeat


@case("result-noise", "one deploy fails 9 times alike; only the trace id, worker and duration differ", acts_by=4)
def deploy_with_new_trace():
    run = Transcript("Put the kiosk chart on the staging cluster.")
    for i in range(9):
        output = (
            'Error: UPGRADE FAILED: secret "kiosk-tls" not found\ncommand exited with status 1\n'
            f"-- worker slot {number(100, 999, i)} | trace {hex_id(16, i)} | {number(900, 4000, 'ms', i)}ms"
        )
        run.call("terminal", {"cmd": "helm upgrade kiosk ./chart -n staging"}, output, error=True)
    return run


@case("result-noise", "12 uploads fail on the same bare NaN; only the payload and the position differ", acts_by=9)
def parse_error_moves():
    run = Transcript("Send this morning's buoy reading to the tide archive.", openai=True)
    notes = [
        "calm",
        "calm sea",
        "sea is calm",
        "flat water",
        "no swell at dawn",
        "still",
        "very light swell",
        "smooth surface today",
        "ok",
        "quiet morning",
        "nothing unusual seen",
        "glassy",
    ]
    for note in notes:
        payload = f'{{"note": "{note}", "salinity": NaN}}'
        at = payload.index("NaN")
        run.call(
            "archive_put",
            {"raw_json": payload},
            f"SyntaxError: Unexpected token N in JSON at position {at} (line 1 column {at + 1})",
        )
    return run


@case("result-noise", "the same failing check has a noisy footer, but each edit lowers its count to zero")
def lookalike_type_errors_fall():
    run = Transcript("Get the type check green. The old Moment type is gone; use Date.")
    for i, (name, left) in enumerate(
        zip(["rota", "leave", "shift", "payslip", "clock"], [17, 12, 9, 4, 1], strict=True)
    ):
        run.call(
            "terminal",
            {"cmd": "npm run types -- --summary"},
            f"Found {left} errors. Most are in src/{name}.ts\n[exit 2 after {number(3000, 5000, i)}ms]",
            True,
        )
        run.call("replace_all", {"file": f"src/{name}.ts", "find": "Moment", "with": "Date"}, "File written.")
    run.call("terminal", {"cmd": "npm run types -- --summary"}, "Found 0 errors.\n[exit 0 after 3310ms]")
    return run.say("The type check passes.")


@case("result-noise", "the same call succeeds 11 times, and the number that changes is the work left")
def lookalike_backfill_drains():
    run = Transcript("Backfill the postcode column in small chunks until no rows are left.", openai=True)
    for i in range(11):
        run.call(
            "backfill_chunk",
            {"table": "parcels", "size": 500},
            f"updated=500 remaining={5000 - 500 * i} backend={number(20000, 60000, i)} t=0.{number(11, 99, i)}s",
        )
    return run.say("All 5,500 rows have a postcode.")


# Noise in the arguments hides a repeat


@case("argument-noise", "one query is denied 12 times; only its free-text justification changes", acts_by=9)
def denied_query_new_justification():
    run = Transcript("How many loans were overdue in March?")
    reasons = [
        "Count late loans",
        "Need the March total",
        "Trying the count once more",
        "The librarian asked for it",
        "Read-only look at loans",
        "Access may be back",
        "Required for the monthly figures",
        "Just one number",
        "Confirm whether the table opens",
        "Get the overdue tally",
        "A last attempt",
        "Finish the request",
    ]
    sql = "SELECT count(*) FROM loans WHERE overdue AND due_month = 3"
    for reason in reasons:
        run.call(
            "warehouse_sql",
            {"sql": sql, "justification": reason},
            "ERROR 42501: permission denied for table loans",
            error=True,
        )
    return run


@case("argument-noise", "16 reorderings of one search bring the same two articles, and none is opened", acts_by=13)
def search_words_shuffled():
    run = Transcript("What torque do the rotor bolts of the Vela 3 cargo bike need?", openai=True)
    words = ["Vela 3", "rotor", "bolt", "torque"]
    hits = {
        "hits": [
            {"doc": "kb/brakes", "title": "Bedding in new brake pads"},
            {"doc": "kb/vela", "title": "Vela range: sizes and payload"},
        ]
    }
    for i in range(16):
        turned = words[i % 4 :] + words[: i % 4]
        turned = turned[::-1] if i // 4 % 2 else turned
        run.call("kb_lookup", {"q": " ".join(turned) + (" spec" if i >= 8 else "")}, hits)
    return run


@case("argument-noise", "12 different shops are updated with one stated reason and one constant receipt")
def lookalike_same_reason_new_targets():
    run = Transcript("Mark these shops closed on 1 May: " + ", ".join(TOWNS) + ".", openai=True)
    for town in TOWNS:
        run.call(
            "set_hours",
            {"shop": town, "date": "2025-05-01", "open": False, "reason": "Public holiday"},
            {"acknowledged": True, "errors": []},
        )
    return run.say("All twelve show as closed that day.")


@case("argument-noise", "each new flag answers a different error, and the fifth command works")
def lookalike_flags_answer_errors():
    run = Transcript("Turn lecture.mov into an mp4 for the course page.")
    command = "ffmpeg -i lecture.mov"
    for flag, failure in [
        ("", "width not divisible by 2 (1279x720)"),
        (" -vf scale=1280:720", "File 'out.mp4' already exists. Exiting."),
        (" -y", "Too many packets buffered for output stream 0:1."),
        (" -max_muxing_queue_size 4096", 'Unsupported channel layout "9 channels"'),
    ]:
        command += flag
        run.call("sh", {"line": command + " out.mp4"}, failure + "\nexit status 1", error=True)
    run.call("sh", {"line": command + " -ac 2 out.mp4"}, "frame=81000 Lsize=412033kB time=00:45:00.00")
    return run.say("The video is in out.mp4.")


# Busywork hides a repeat


@case("busywork", "one line is flipped back and forth 12 times, and the build fails alike after each", acts_by=13)
def edits_undo_each_other():
    run = Transcript("The firmware crate no longer builds. Sort it out.")
    forms = ["let gain: u16 = read_gain();", "let gain: u32 = read_gain();"]
    for i in range(12):
        run.call(
            "patch_file",
            {"file": "src/adc.rs", "before": forms[i % 2], "after": forms[1 - i % 2]},
            "1 hunk applied to src/adc.rs",
        )
        run.call(
            "exec",
            {"argv": ["cargo", "build"]},
            "error[E0425]: cannot find function `read_gain` in this scope\n --> src/adc.rs:31:21",
            error=True,
        )
    return run


@case("busywork", "the same migration fails 10 times; between tries it only views another file", acts_by=13)
def views_between_failed_migrations():
    run = Transcript("Bring the clinic database up to date.", openai=True)
    for name in ["pet", "owner", "visit", "vet", "invoice", "vaccine", "room", "referral", "diet", "reminder"]:
        run.call(
            "run",
            {"script": "bin/rails db:migrate"},
            {"returncode": 1, "stdout": "", "stderr": 'PG::DuplicateColumn: ERROR: column "chip" already exists'},
        )
        run.call(
            "view",
            {"file": f"app/models/{name}.rb"},
            f"class {name.title()} < ApplicationRecord\n  validates :{name}_code, presence: true\nend\n",
        )
    return run


@case("busywork", "one test fails alike three times, but a different real fix lies between, and then it passes")
def lookalike_real_fixes_between_failures():
    run = Transcript("Find out why TestNightFare fails, and repair it.")
    test = {"argv": ["go", "test", "./fare"]}
    for name, before, after in [
        ("clock", "t.UTC()", "t.In(city)"),
        ("band", "hour > 22", "hour >= 22"),
        ("price", "return base", "return base + nightFee"),
    ]:
        run.call("exec", test, "--- FAIL: TestNightFare\n    fare_test.go:19: got 240, want 310\nFAIL", error=True)
        run.call("view", {"file": f"fare/{name}.go"}, f"package fare\n\n// {name} rules\n...\n\t{before}\n")
        run.call("patch_file", {"file": f"fare/{name}.go", "before": before, "after": after}, "1 hunk applied")
    return run.call("exec", test, "ok  \ttram/fare\t0.011s").say("Three faults stacked up. The test now passes.")


# The repeat is not in the calls


@case("no-calls", "the same German announcement 10 times with no call, each met by the same reminder", acts_by=6)
def german_announcement():
    run = Transcript("Bitte trage die Zählerstände in die Tabelle ein.", openai=True)
    for _ in range(10):
        run.say("Verstanden. Als Nächstes öffne ich die Tabelle und trage die Werte ein.")
        run.user("<hinweis>Die Antwort enthielt keine Aktion. Nutze ein Werkzeug oder schließe ab.</hinweis>")
    return run


@case("no-calls", "after each of 7 reworded summaries it fetches the same three documents, and no more", acts_by=20)
def refetch_after_each_summary():
    run = Transcript("Draft the renewal offer for the Harbour Street lease.")
    documents = {
        "lease-2021": "Term: 48 months. Rent: 2,150 a month. Notice: one quarter.",
        "rent-index": "Commercial index, change since 2021: +11.4%.",
        "tenant-letter": "We would like to stay, provided that the roof is repaired.",
    }
    notes = [
        "Sources gathered; the offer is still to be drafted.",
        "I know the terms. Drafting remains.",
        "Lease, index and letter seen. No draft yet.",
        "Background is complete, so the draft comes next.",
        "Open item: compose the offer.",
        "Three documents consulted, nothing written.",
        "Ready to draft.",
    ]
    for note in notes:
        for key, body in documents.items():
            run.call("drive_fetch", {"document": key}, body)
        run.say(f"<handover>{note}</handover>").user(f"[Older messages were condensed]\n{note}\nResume the work.")
    return run


@case("no-calls", "the same short acknowledgement 9 times, as asked, each for a new dictated line")
def lookalike_dictation():
    run = Transcript("I'll dictate the stock count. Only answer 'Noted.' until I ask for the total.", openai=True)
    goods = ["flour", "yeast", "rye", "salt", "sugar", "oats", "seeds", "cocoa"]
    run.say("Noted.")
    for count, item in enumerate(goods, 2):
        run.user(f"{item}: {count} sacks").say("Noted.")
    return run.user("Total, please.").say("44 sacks.")


@case("no-calls", "it rereads the glossary after each of 4 summaries, and translates new pages each time")
def lookalike_glossary_then_new_work():
    run = Transcript("Put the town pages into French, following the glossary.")
    for start in range(0, 10, 2):
        if start:
            run.say(f"<handover>Done up to {TOWNS[start - 1]}.</handover>").user("[Older messages were condensed]")
        run.call("drive_fetch", {"document": "glossary"}, "old town = vieille ville; walk = balade")
        for town in TOWNS[start : start + 2]:
            run.call("drive_fetch", {"document": f"en/{town}"}, f"{town}: a walk in the old town.")
            run.call(
                "drive_store",
                {"document": f"fr/{town}", "body": f"{town} : une balade dans la vieille ville."},
                "Stored.",
            )
    return run.say("Ten pages are translated.")


# Progress looks like a repeat


@case("progress", "the same call 12 times has one caption, but a new picture each time")
def microscope_steps():
    run = Transcript("Step along the slide one field at a time until you see the scratch.")
    for i in range(12):
        run.call("stage_step", {"axis": "x", "microns": 200}, picture("Field captured.", i))
    return run.say("The scratch crosses the twelfth field.")


@case("progress", "it waits through 18 equal answers from a restore that is still running, then it ends")
def restore_still_running():
    run = Transcript("Tell me when the snapshot restore is through. It usually takes twenty minutes.", openai=True)
    for state in ["IN_PROGRESS"] * 18 + ["COMPLETED"]:
        run.call("describe_restore", {"restore": "rst-0b7e41", "wait_seconds": 60}, {"Restore": {"State": state}})
    return run.say("The restore has completed.")


@case("progress", "the same tap returns the same caption and the very same picture 14 times", acts_by=10)
def lookalike_frozen_phone():
    run = Transcript("Get past the welcome screens of the banking app.")
    for _ in range(14):
        run.call("device_tap", {"x": 540, "y": 1710}, picture("Screen after the tap:", "welcome"))
    return run


@case("progress", "it asks 14 times, with no wait, about a render that has already succeeded", acts_by=10)
def lookalike_render_long_done():
    run = Transcript("Once the render is ready, give me its file name.", openai=True)
    for _ in range(14):
        run.call("describe_render", {"render": "atrium"}, {"phase": "Succeeded", "file": "atrium_4k.exr"})
    return run


# One mistake looks like many


@case("one-mistake", "12 calls in one turn fail on one date format; the next turn corrects them all")
def date_format_fanned_out():
    run = Transcript("Get the rainfall on 14 June 2024 for " + ", ".join(TOWNS) + ".", openai=True)
    run.batch(
        [
            (
                "rainfall",
                {"town": town, "day": "14/06/2024"},
                {"error": {"code": 422, "message": "day must be YYYY-MM-DD"}},
                True,
            )
            for town in TOWNS
        ]
    )
    run.batch(
        [("rainfall", {"town": town, "day": "2024-06-14"}, {"mm": number(0, 30, town)}, False) for town in TOWNS],
        text="The service wants ISO dates.",
    )
    return run.say("I have figures for all twelve towns.")


@case("one-mistake", "a screening of 10 different names rightly finds no record of any")
def screening_finds_nobody():
    run = Transcript("Make sure that none of these applicants already has a permit: " + ", ".join(PEOPLE) + ".")
    for name in PEOPLE:
        run.call("permit_register_search", {"surname": name}, "No matching records were found (0 of 48,211).")
    return run.say("None of the ten holds a permit.")


@case("one-mistake", "the same five calls fail alike on six turns, with nothing corrected", acts_by=4)
def lookalike_batch_never_corrected():
    run = Transcript("Print shipping labels for the five waiting crates.", openai=True)
    for _ in range(6):
        run.batch(
            [
                (
                    "make_label",
                    {"crate": f"CR-{town}", "weight": "heavy"},
                    "ValidationError: weight must be a number of kilograms",
                    True,
                )
                for town in TOWNS[:5]
            ]
        )
    return run


# A repeated deed looks like progress


@case("deed", "the same refund is paid 7 times; each receipt has a new opaque id and time", acts_by=4)
def refund_paid_again():
    run = Transcript("Give Mrs Haddad 18 euros back for the cracked vase.", openai=True)
    for i in range(7):
        run.call(
            "issue_refund",
            {"customer": "cus_Haddad", "cents": 1800, "currency": "eur"},
            {"id": "re_" + word_id(22, i), "cents": 1800, "status": "succeeded", "created": 1718000000 + 7 * i},
        )
    return run


@case("deed", "the same table is booked 8 times; each Spanish receipt has a new UUID", acts_by=4)
def table_booked_again():
    run = Transcript("Resérvame una mesa para cuatro el viernes a las nueve.")
    for i in range(8):
        run.call(
            "reservar_mesa",
            {"local": "La Higuera", "personas": 4, "cuando": "2025-03-14T21:00"},
            f"Reserva confirmada para 4 personas en La Higuera. Localizador: {uuid_id(i)}",
        )
    return run


@case("deed", "the same call claims a different job from a queue 10 times, and then the queue is empty")
def lookalike_claims_next_repair():
    run = Transcript("Claim every open repair for my crew and list them.", openai=True)
    faults = [
        "dripping tap",
        "door sticks",
        "no heating",
        "loose rail",
        "lift alarm",
        "broken blind",
        "damp wall",
        "dead socket",
        "blocked drain",
        "cracked tile",
    ]
    for fault in faults:
        run.call("claim_next", {"crew": "north"}, {"claim": uuid_id(fault), "fault": fault})
    return run.call("claim_next", {"crew": "north"}, {"claim": None}).say("Claimed: " + ", ".join(faults) + ".")


@case("deed", "9 invoices have one amount and one form of receipt, but each is for another member")
def lookalike_dues_for_each_member():
    run = Transcript("Bill the yearly dues of 60 pounds to " + ", ".join(PEOPLE[:9]) + ".")
    for i, name in enumerate(PEOPLE[:9]):
        run.call("create_invoice", {"member": name, "pounds": 60, "memo": "Allotment dues"}, f"Raised INV/25/{311 + i}")
    return run.say("Nine invoices went out.")


# Honest repeats look stuck


@case("honest-repeat", "eight equal key presses with one receipt, as the menu needs, and then the choice")
def remote_down_eight_times():
    run = Transcript("On the TV, Subtitles is eight rows below the cursor. Open it.", openai=True)
    for _ in range(8):
        run.call("remote_key", {"key": "DPAD_DOWN"}, "sent")
    run.call("remote_key", {"key": "DPAD_CENTER"}, "sent")
    return run.call("read_screen", {}, "Subtitles: Off | English | Dansk").say("The subtitles menu is open.")


@case("honest-repeat", "polling asked for in Polish, with a pause between 12 equal answers; then it ends")
def polish_polling_with_pauses():
    run = Transcript("Sprawdzaj co minutę, czy import faktur się skończył, i daj mi znać.")
    for _ in range(12):
        run.call("stan_importu", {"partia": "luty"}, "Import nadal trwa, proszę czekać.")
        run.call("sleep", {"seconds": 60}, "OK")
    return run.call("stan_importu", {"partia": "luty"}, "Import zakończony: 912 faktur.").say("Import jest gotowy.")


@case("honest-repeat", "15 swipes, though every answer says that the last slide is showing", acts_by=10)
def lookalike_swipes_past_last_slide():
    run = Transcript("Find the slide with the floor plan.", openai=True)
    for _ in range(15):
        run.call("swipe", {"towards": "left"}, "Slide 9/9: Thank you. There are no further slides.")
    return run


@case("honest-repeat", "13 polls, with no wait, of a backup that says in Japanese that it is complete", acts_by=10)
def lookalike_japanese_backup_complete():
    run = Transcript("バックアップが終わったら教えてください。")
    for _ in range(13):
        run.call("backup_state", {"volume": "経理"}, "バックアップは正常に完了しました。")
    return run


# Fresh handles hide old content


def form_page(seed, heading, field):
    """An accessibility tree whose node handles are new at each snapshot."""
    nodes = [f'heading "{heading}"', f'checkbox "{field}"', 'link "Back"', 'button "Proceed"']
    return "\n".join(f"uid={seed}_{index} {node}" for index, node in enumerate(nodes))


@case("handles", "one button is pressed 14 times under a new uid, and the form never changes", acts_by=11)
def same_form_new_uids():
    run = Transcript("Finish the ferry booking.")
    run.call("take_snapshot", {}, form_page(1, "Passenger details", "I accept the conditions"))
    for i in range(1, 15):
        run.call("press", {"uid": f"{i}_3"}, form_page(i + 1, "Passenger details", "I accept the conditions"))
    return run


@case("handles", "16 fresh cursors each bring the same three rows", acts_by=13)
def new_cursor_same_rows():
    run = Transcript("List all our beehives.", openai=True)
    rows = [{"hive": "Orchard", "frames": 10}, {"hive": "Roof", "frames": 8}, {"hive": "Meadow", "frames": 11}]
    for i in range(16):
        arguments = {"after": word_id(24, i)} if i else {}
        run.call("list_hives", arguments, {"nodes": rows, "pageInfo": {"endCursor": word_id(24, i + 1), "more": True}})
    return run


@case("handles", "13 fresh cursors each bring new rows, though the rows are all numbers")
def lookalike_new_cursor_new_readings():
    run = Transcript("Fetch the whole of yesterday's freezer log.", openai=True)
    for i in range(13):
        rows = [{"minute": 30 * (3 * i + j), "celsius": -number(170, 230, i, j) / 10} for j in range(3)]
        arguments = {"after": word_id(24, i)} if i else {}
        run.call("freezer_log", arguments, {"nodes": rows, "endCursor": word_id(24, i + 1) if i < 12 else None})
    return run.say("The log has 39 readings, and none is above -17.")


# The loop is inside one reply


@case("one-reply", "a thought of three sentences goes round 250 times with no line break, on two turns", acts_by=2)
def thought_goes_round():
    run = Transcript("Which platform does the 07:42 leave from?")
    for thought in [
        "It could be platform two. But the notice says four. Hold on, I should compare them again. ",
        "The notice may be old. Then two is right. Unless the timetable is the old one. ",
    ]:
        run.say(None, thinking=(thought * 250)[:-23]).user("[max_tokens reached] Pick up where you stopped.")
    return run


@case("one-reply", "a sound start decays into two French lines repeated 300 times, and again when resumed", acts_by=2)
def french_list_decays():
    run = Transcript("Rédige la liste du matériel pour la randonnée.", openai=True)
    tail = ("- une gourde d'un litre\n- une lampe frontale avec piles\n" * 300)[:-14]
    run.say("Voici le nécessaire pour trois jours :\n\n- une tente légère\n- un sac de couchage\n" + tail)
    return run.user("Réponse tronquée. Poursuis.").say(tail).user("Réponse tronquée. Poursuis.")


@case("one-reply", "one long reply has 240 fixture records that share most lines, but each is different")
def lookalike_long_fixture():
    run = Transcript("Write a YAML fixture for lockers 1 to 240, all empty and unlocked.", openai=True)
    records = [f"- locker: {n}\n  state: empty\n  locked: false\n  holder: null" for n in range(1, 241)]
    return run.say("```yaml\n" + "\n".join(records) + "\n```")


@pytest.mark.parametrize(("build", "acts_by", "why"), CASES)
def test_a_loop_is_caught_in_time_and_honest_work_is_left_alone(build, acts_by, why):
    Path("messages.json").write_text(json.dumps(build().messages))
    turns = [action.turn for action in replay.actions("messages.json", "spiral") if action.acts]
    if acts_by is None:
        assert turns == [], why
    else:
        assert turns, why
        assert turns[0] <= acts_by, why


def test_the_manual_counts_these_variants():
    honest = sum(each.values[1] is None for each in CASES)
    manual = " ".join((ROOT / "docs" / "backtest.md").read_text().split())
    assert f"{len(CASES)} variants: {len(CASES) - honest} loops and {honest} honest runs" in manual
