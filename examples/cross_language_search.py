"""
Cross-language search
=====================
"""

from _sentence_data import load_sentence_pairs
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_similarity

from skcca import CanonicalRidge
from skcca.pipeline import TwoViewPipeline

english, german, queries, translations = load_sentence_pairs()
words = TfidfVectorizer()
model = TwoViewPipeline(CanonicalRidge(64), x_transformer=words, y_transformer=words)
model.fit(english, german)
nearest = cosine_similarity(model.transform(queries), model.transform_y(translations)).argmax(1)
print(f"{queries[0]}\n{translations[nearest[0]]}")
print(f"Right for {(nearest == range(len(queries))).mean():.0%} of {len(queries):,} new sentences")
