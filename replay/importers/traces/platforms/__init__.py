"""The exports of Langfuse and LangSmith, which log each step as an input and an output."""
