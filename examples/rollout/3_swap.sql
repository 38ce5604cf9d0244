-- The dashboard follows the name. Running this again is the way back.

ALTER DYNAMIC TABLE revenue SWAP WITH revenue_v2;
