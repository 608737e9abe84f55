"""The words that trainers use in the names of their metrics."""

from trainwatch_core.names.spelling import TRAINING_WORDS, VALIDATION_WORDS, word_set

# Words that say nothing about which quantity is meant.
FILLER = TRAINING_WORDS | word_set("total lm step batch global avg mean value")
NEUTRAL = FILLER | VALIDATION_WORDS
EXTREMES = word_set("min max std var median best")

LOSS = word_set("nll xent crossentropy cost losses")
ABOUT_A_LOSS = word_set("scale scaler scaling weight coef coeff every std best time")
LOSS_FUNCTIONS = word_set("ce bce mse")  # a loss only where nothing else is
GRADIENT_NORM = word_set("gnorm gradnorm grdn")
GRADIENT = GRADIENT_NORM | word_set("grad grads gradient gradients")
# In `act_rms/reward_head` these say what is measured. What follows the slash only says where.
MEASURES_OF_A_MODULE = word_set("act acts activation activations rms norm norms weight weights param params lr")
BOOKKEEPING = word_set("eta percentage runtime elapsed time timing consumed flos batches")
SETTINGS = word_set("coef coeff coefficient weight scale target beta bonus penalty ctl threshold")

REWARD = word_set("reward rewards rew")
RETURN = word_set("return returns")
OF_EPISODES = word_set("ep episode episodes episodic charts rollout average per running moving last sum")
COMPLETION = word_set("completion completions response responses")
MARGIN = word_set("margin margins")
ACCURACY = word_set("acc accuracy accuracies acc1 top1")
LIKELIHOOD = word_set("logps logp logprob logprobs")

MEMORY = word_set("memory mem vram rss")
NOT_MEMORY_IN_USE = word_set(
    "free available avail capacity limit size len length replay buffer bank bandwidth clock temp retries ooms num count"
)

# A loss marks its run as RL or as a GAN only if all its words belong, so `d_model_loss` and `optic_disc_loss` do not.
POLICY = word_set("policy actor pg surrogate")
OF_RL = POLICY | word_set("critic gradient vf ppo grpo clip entropy kl q qf qf1 qf2 alpha")
DISCRIMINATOR = word_set("d dis disc discrim discriminator")
GENERATOR = word_set("g gen generator")
OF_GANS = word_set("a b x y real fake gan adv adversarial l1 l2 gp r1 reg hinge err all running")

# The losses of a policy, a value function or one side of a game. They may rise in a healthy run.
OF_A_VALUE_FUNCTION = word_set("critic vf q qf qf1 qf2 td")

PERPLEXITY = word_set("perplexity ppl")
LIKE_A_LOSS = PERPLEXITY | word_set("brier mse mae rmse bpb bpc logloss")
ERROR_RATES = word_set("wer cer")
GOOD_MEASURES = ACCURACY | word_set(
    "f1 auc auroc auprc ap map iou miou dice precision recall bleu sacrebleu chrf rouge meteor cider psnr ssim"
    " em exact pass win winrate success correlation pearson spearman spearmanr mcc r2 ndcg mrr hits"
)
MEASURES = GOOD_MEASURES | LIKE_A_LOSS | ERROR_RATES | {"fid"}
# A record, a spread, a setting or a cost. And a discriminator's accuracy should fall.
NOT_A_SCORE = (
    EXTREMES | SETTINGS | DISCRIMINATOR | word_set("domain adv baseline ref teacher stderr ms sec seconds grad steps")
)
HIGHER_IS_BETTER = GOOD_MEASURES | word_set("score scores match top throughput mfu")
LOWER_IS_BETTER = LIKE_A_LOSS | ERROR_RATES | word_set("error err fid")

# What a trainer changes on purpose in mid-run, and logs.
PLAN = word_set(
    "stage phase fold task curriculum difficulty lesson round sparsity density pruned pruning seqlen resolution imgsz"
    " mixup cutmix augment augmentation dropout lambda coef coeff coefficient beta anneal"
)
SEQUENCE = word_set("seq sequence context ctx block window image img crop")
LENGTH = word_set("len length size")
SIZES = word_set("norm norms rms mean abs grad decay")  # of a weight: these are measured, and not set
