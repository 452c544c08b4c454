"""The stream of random bits that the manual defines."""

import numpy as np


def random_bits(seed, n, bits=32):
    n, mask = np.asarray(n, np.int64), 2**32 - 1
    block, piece = (part.astype(np.uint64) for part in np.divmod(n, 128 // bits))
    counter, key = [block & mask, block >> 32, 0 * block, 0 * block], [seed & mask, seed >> 32 & mask]
    for _ in range(10):
        first, second = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = [second >> 32 ^ counter[1] ^ key[0], second & mask, first >> 32 ^ counter[3] ^ key[1], first & mask]
        key = [key[0] + 0x9E3779B9 & mask, key[1] + 0xBB67AE85 & mask]
    word = np.choose((piece * bits // 32).astype(np.int64), counter)
    return (word >> piece * bits % 32 & 2**bits - 1).astype(np.int64)
