attach 'postgresql://postgres@127.0.0.1:55432/postgres?options=-csearch_path%3Dfarjoin_bench' as src;
create view lineitem as select * from src.lineitem;
