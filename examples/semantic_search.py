"""Rank sentences by how close they are in meaning to a query, with sentence-transformers.

After `evenflow link && pip install sentence-transformers`, it runs with no PyTorch. It downloads 90 MB the first time.
"""

import argparse

from sentence_transformers import SentenceTransformer, util

SENTENCES = [
    "The central bank raised interest rates by a quarter point.",
    "Knead the dough, and let it rise for an hour.",
    "The night train to Vienna leaves from platform four.",
    "A kitten fell asleep on my keyboard.",
    "Restart the router if the connection keeps dropping.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    query = parser.parse_args().query
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    embeddings = model.encode([query, *SENTENCES], convert_to_tensor=True)
    for hit in util.semantic_search(embeddings[:1], embeddings[1:], top_k=3)[0]:
        print(f"{hit['score']:6.3f}  {SENTENCES[int(hit['corpus_id'])]}")


if __name__ == "__main__":
    main()
