"""Chat with a small language model, with transformers. Each line of input is a turn, and Ctrl-D ends the chat.

After `evenflow link && pip install transformers`, it runs with no PyTorch. It downloads 270 MB the first time.
"""

import argparse
import sys

from transformers import TextStreamer, pipeline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    chat = pipeline("text-generation", parser.parse_args().model)
    streamer = TextStreamer(chat.tokenizer, skip_prompt=True, skip_special_tokens=True)
    messages: list[dict[str, str]] = []
    print("Say something.", file=sys.stderr)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        messages = chat(messages, do_sample=False, streamer=streamer)[0]["generated_text"]


if __name__ == "__main__":
    main()
