"""The best tree with one root, by the algorithm of Chu, Liu and Edmonds.

Scores are [word, head]. A root is its own head, so the diagonal scores being the root.
"""

import numpy as np


def best_tree(scores: np.ndarray) -> np.ndarray:
    """Returns each word's head."""
    words = np.arange(len(scores))
    graph = np.full((len(scores) + 1,) * 2, -np.inf)  # Node 0 is the one above the root.
    graph[1:, 1:], graph[1:, 0] = scores, scores.diagonal()
    np.fill_diagonal(graph, -np.inf)
    heads = _arborescence(graph)[1:]
    if (heads == 0).sum() > 1:
        graph[1:, 0] -= 1 + len(scores) * np.ptp(scores)  # No second root can make up for this.
        heads = _arborescence(graph)[1:]
    return np.where(heads == 0, words, heads - 1)


def broken_sentences(heads: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns the numbers of the sentences that are no trees. Heads count over all sentences."""
    starts = np.cumsum(lengths) - lengths
    is_root, ancestors = heads == np.arange(len(heads)), heads
    for _ in range(int(lengths.max()).bit_length()):
        ancestors = ancestors[ancestors]
    is_rooted = np.logical_and.reduceat(is_root[ancestors], starts)
    return np.flatnonzero(~is_rooted | (np.add.reduceat(is_root, starts, dtype=int) != 1))


def _arborescence(graph: np.ndarray) -> np.ndarray:
    """Contracts a cycle among the best heads into one node, solves the rest, and opens it again."""
    heads = graph.argmax(axis=1)
    cycle = _cycle(heads.tolist())
    if not cycle.size:
        return heads
    others = np.delete(np.arange(len(graph)), cycle)
    entering = graph[cycle][:, others] - graph[cycle, heads[cycle], None]
    leaving = graph[others][:, cycle]
    contracted = np.full((len(others) + 1,) * 2, -np.inf)
    contracted[:-1, :-1] = graph[others][:, others]
    contracted[-1, :-1], contracted[:-1, -1] = entering.max(axis=0), leaving.max(axis=1)
    *outer, entry = _arborescence(contracted)
    named = np.append(others, -1)[outer]
    heads[others] = np.where(named < 0, cycle[leaving.argmax(axis=1)], named)
    heads[cycle[entering[:, entry].argmax()]] = others[entry]
    return heads


def _cycle(heads: list[int]) -> np.ndarray:
    """Returns the nodes of one cycle, or none."""
    reached_from = [-1] + [0] * (len(heads) - 1)
    for start in range(1, len(heads)):
        node, path = start, []
        while not reached_from[node]:
            reached_from[node] = start
            path.append(node)
            node = heads[node]
        if reached_from[node] == start:
            return np.array(path[path.index(node) :])
    return np.array([], int)
